// A plain MPI program, with nothing of synclab in it, that times all-reduces as `bench` does: the
// buffer is rewritten and the ranks meet before each, and the figure is the median of the slowest
// rank's times.
//
// usage: plain-all-reduce mpi|bare ITERATIONS WARMUP BYTES...
//
// `bare` is the limit for two ranks on one host. Each sums its half of both buffers and writes the
// sum to both, between two handshakes.
#include <fmt/core.h>
#include <mpi.h>
#include <sys/mman.h>
#include <sys/shm.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace {

constexpr size_t kPageBytes = 4096;

[[noreturn]] void stop(const char* why) {
  fmt::print(stderr, "plain-all-reduce: {}\n", why);
  MPI_Abort(MPI_COMM_WORLD, 1);
  std::abort();
}

// One rank's count of handshakes, and its buffer.
struct Shared {
  int64_t* handshakes;
  float* values;
};

// By rank. System V memory, as UCX gives synclab.
std::array<Shared, 2> share(size_t bytes) {
  const int mine = ::shmget(IPC_PRIVATE, kPageBytes + bytes, IPC_CREAT | 0600);
  std::array<int, 2> ids{};
  MPI_Allgather(&mine, 1, MPI_INT, ids.data(), 1, MPI_INT, MPI_COMM_WORLD);
  std::array<Shared, 2> shared{};
  for (const int rank : {0, 1}) {
    auto* start = static_cast<char*>(::shmat(ids[rank], nullptr, 0));
    if (start == MAP_FAILED) stop("cannot share memory");
    shared[rank] = {reinterpret_cast<int64_t*>(start),
                    reinterpret_cast<float*>(start + kPageBytes)};
  }
  MPI_Barrier(MPI_COMM_WORLD);
  ::shmctl(mine, IPC_RMID, nullptr);
  return shared;
}

void shake_hands(const Shared& mine, const Shared& theirs) {
  const int64_t number = *mine.handshakes + 1;
  std::atomic_ref(*mine.handshakes).store(number, std::memory_order_release);
  while (std::atomic_ref(*theirs.handshakes).load(std::memory_order_acquire) < number) {
  }
}

void sum_into_both(float* __restrict a, float* __restrict b, int64_t count) {
  for (int64_t i = 0; i < count; ++i) a[i] = b[i] = a[i] + b[i];
}

template <class AllReduce>
double median_s(std::span<float> values, int rank, int iterations, int warmup, AllReduce call) {
  const auto count = static_cast<int>(values.size());
  std::vector<double> times_s;
  for (int round = 0; round < warmup + iterations; ++round) {
    for (int i = 0; i < count; ++i) values[i] = static_cast<float>((i & 63) + rank + round % 8);
    MPI_Barrier(MPI_COMM_WORLD);
    const auto start = std::chrono::steady_clock::now();
    call(count);
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    MPI_Barrier(MPI_COMM_WORLD);
    if (round >= warmup) times_s.push_back(time.count());
    int wrong = 0;
    for (int i = 0; i < count; ++i)
      wrong += values[i] == static_cast<float>(2 * ((i & 63) + round % 8) + 1) ? 0 : 1;
    if (wrong > 0) stop("a sum is wrong");
  }
  MPI_Allreduce(MPI_IN_PLACE, times_s.data(), iterations, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  std::ranges::sort(times_s);
  return (times_s[(iterations - 1) / 2] + times_s[iterations / 2]) / 2;
}

}  // namespace

int main(int argc, char** argv) try {
  MPI_Init(&argc, &argv);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (argc < 5 || ranks != 2) stop("needs 2 ranks, and mpi|bare ITERATIONS WARMUP BYTES...");
  const bool is_bare = std::string(argv[1]) == "bare";
  const int iterations = std::max(1, std::stoi(argv[2]));
  const int warmup = std::stoi(argv[3]);
  std::vector<size_t> sizes;
  for (int i = 4; i < argc; ++i) sizes.push_back(std::stoul(argv[i]));

  const std::array<Shared, 2> shared = share(std::ranges::max(sizes));
  const Shared& mine = shared[rank];
  const Shared& theirs = shared[1 - rank];
  const auto by_mpi = [&](int count) {
    MPI_Allreduce(MPI_IN_PLACE, mine.values, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  };
  const auto by_bare_loop = [&](int count) {
    const int first = rank == 0 ? 0 : count / 2;
    shake_hands(mine, theirs);
    sum_into_both(mine.values + first, theirs.values + first,
                  rank == 0 ? count / 2 : count - first);
    shake_hands(mine, theirs);
  };
  std::string json;
  for (const size_t bytes : sizes) {
    const std::span values(mine.values, bytes / sizeof(float));
    const double time_s = is_bare ? median_s(values, rank, iterations, warmup, by_bare_loop)
                                  : median_s(values, rank, iterations, warmup, by_mpi);
    json += fmt::format("{}\"{}\": {}", json.empty() ? "" : ", ", bytes, time_s);
  }
  if (rank == 0) fmt::print("{{{}}}\n", json);
  MPI_Finalize();
} catch (const std::exception& error) {
  stop(error.what());
}
