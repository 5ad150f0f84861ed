// The first program: mpirun -np 3 ./all_reduce ps
#include <synclab/synclab.h>

int main(int argc, char** argv) {
  synclab::Job job({.sync = argc > 1 ? argv[1] : "ps", .out = "run.h5", .overwrite = true});
  synclab::Communicator& world = job.world();
  std::vector<float> gradient(1000, world.rank() + 1.0F);  // job.allocate() gives faster memory
  world.all_reduce(std::span(gradient)).wait();
  if (world.rank() == 0) fmt::print("{}\n", gradient[0]);
}
