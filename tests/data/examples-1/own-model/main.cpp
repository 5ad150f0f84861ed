// A model of your own, trained through the installed library: a linear fit by least squares.
//
//   mpirun -np 3 ./own-model --sync ps --placement dedicated
#include <algorithm>
#include <cmath>
#include <span>

#include "experiments/hardware.h"
#include "experiments/network_options.h"
#include "experiments/stop_signal.h"
#include "experiments/sync_options.h"

using namespace synclab;

constexpr int kWeights = 16;
constexpr int kSamples = 240;
constexpr int kSteps = 20;

float feature(int sample, int weight) {
  return std::sin(static_cast<float>(sample * (weight + 1)));
}

// This worker's part of the gradient of the mean loss. The backend adds the parts up.
void backward(const float* weights, float* gradient, int worker, int workers) {
  std::fill_n(gradient, kWeights, 0.0F);
  for (int sample = worker; sample < kSamples; sample += workers) {
    float error = 0;  // the true value of weight i is i
    for (int i = 0; i < kWeights; ++i)
      error += (weights[i] - static_cast<float>(i)) * feature(sample, i);
    for (int i = 0; i < kWeights; ++i) gradient[i] += error * feature(sample, i) / kSamples;
  }
}

void train_own_model(MpiWorld& world, const std::vector<std::string>& arguments) {
  // The options of `synclab bench` choose the backend and the transport.
  world.survey();
  Options options("bench", arguments);
  options.give("device", "cpu", "the example");
  Hardware hardware(world, options);
  set_default_chunk(options, hardware.topology(), false);
  const SyncOptions choice = read_sync_options(options, standard_backends(), world.size());
  const Group& workers = choice.settings.workers;
  hardware.assign_devices(options, workers, choice.one_rank_a_gpu());
  hardware.start(hardware.timeout_s());
  world.set_timeout(hardware.timeout_s());

  // Parameters and gradients lie in the transport's memory. A larger model would have several
  // buckets, and release each as soon as backward has filled it.
  Transport& transport = hardware.transport();
  const int64_t count = workers.contains(world.rank()) ? kWeights : 0;
  PlanCache plans(PlanCache::For::one_rank);
  auto sync = choice.chosen[0].make(
      {transport, &world, choice.settings, plans, nullptr, choice.known},
      {.workers = workers,
       .buckets = {{0, kWeights}},
       .gradients = transport.allocate(count),
       .parameters = transport.allocate(count),
       .wire = allocate_wire(transport, count, choice.settings.wire),
       .optimizer = OptimizerOptions{.kind = OptimizerKind::sgd, .learning_rate = 0.5},
       .initialise = [](Range,
                        const Buffer& values) { std::fill_n(values.floats(), values.count, 0.0F); },
       .steps = kSteps});

  // Ranks that only serve go through the same loop.
  while (const std::optional<Turn> turn = sync->next_turn()) {
    sync->begin_step(turn->step);
    if (sync->is_worker()) {
      backward(sync->acquire_parameters(0).floats(), sync->acquire_gradients(0).floats(),
               turn->part, workers.size());

      sync->release_gradients(0, true);
    }
    sync->finish_step();
  }

  if (sync->worker_index() == 0) {
    for (const float weight : std::span(sync->setup().parameters.floats(), kWeights)) {
      fmt::print("{:.5f}\n", weight);
    }
  }
  sync.reset();
  transport.close();
}

int main(int argc, char** argv) {
  MpiWorld world(stop_signal());
  try {
    train_own_model(world, {argv + 1, argv + argc});
    world.finalize();
  } catch (const std::exception& exception) {
    world.exit_with(as_error(exception));
  }
}
