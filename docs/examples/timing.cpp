// Times an all-reduce on your own memory and on the job's, in turns: mpirun -np 2 ./timing
#include <synclab/synclab.h>

#include <algorithm>
#include <chrono>

double time_us(synclab::Communicator& world, std::span<float> values) {
  std::ranges::fill(values, 1.0F);
  world.barrier().wait();
  const auto start = std::chrono::steady_clock::now();
  world.all_reduce(values).wait();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
      .count();
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

int main() {
  constexpr size_t kLargest = 4 << 20;
  synclab::Job job;
  std::vector<float> own(kLargest);
  const std::span<float> allocated = job.allocate(kLargest);
  for (size_t count = 256; count <= kLargest; count *= 128) {
    std::vector<double> own_us;
    std::vector<double> allocated_us;
    for (int turn = 0; turn < 101; ++turn) {
      own_us.push_back(time_us(job.world(), std::span(own).first(count)));
      allocated_us.push_back(time_us(job.world(), allocated.first(count)));
    }
    if (job.world().rank() > 0) continue;
    fmt::print("{:9} bytes: {:7.1f} us on own memory, {:7.1f} us on the job's\n", 4 * count,
               median(own_us), median(allocated_us));
  }
}
