// Data-parallel training of your own model, here a linear fit: mpirun -np 3 ./own_model ring
#include <synclab/synclab.h>

#include <algorithm>
#include <cmath>

constexpr int kWeights = 16;
constexpr int kSamples = 240;
constexpr int kSteps = 20;

float feature(int sample, int weight) {
  return std::sin(static_cast<float>(sample * (weight + 1)));
}

// This rank's part of the gradient of the mean loss. The true value of weight i is i.
void backward(std::span<const float> weights, std::span<float> gradient, int rank, int ranks) {
  std::ranges::fill(gradient, 0.0F);
  for (int sample = rank; sample < kSamples; sample += ranks) {
    float error = 0;
    for (int i = 0; i < kWeights; ++i)
      error += (weights[i] - static_cast<float>(i)) * feature(sample, i);
    for (int i = 0; i < kWeights; ++i) gradient[i] += error * feature(sample, i) / kSamples;
  }
}

int main(int argc, char** argv) try {
  synclab::Job job({.sync = argc > 1 ? argv[1] : "auto"});
  synclab::Communicator& world = job.world();
  std::vector<float> weights(kWeights);
  const std::span<float> gradient = job.allocate(kWeights);

  for (int step = 0; step < kSteps; ++step) {
    backward(weights, gradient, world.rank(), world.size());
    // A larger model would start this for each bucket as soon as it is filled, and wait later.
    world.all_reduce(gradient).wait();
    for (int i = 0; i < kWeights; ++i) weights[i] -= 0.5F * gradient[i];
  }

  job.close();
  if (world.rank() > 0) return 0;
  for (const float weight : weights) fmt::print("{:.5f}\n", weight);
} catch (const synclab::Error& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
