// Writes what PyTorch needs to repeat a run with seed 1: the first weights,
// every step's tokens, and the first step's gradients, as raw arrays.
//
// usage: dump-model FOLDER STEPS BATCH SEQ [train's options for the model, and --data]
#include <fstream>

#include "device/cpu/cpu_device.h"
#include "experiments/options/model_options.h"
#include "model/data/dataset.h"
#include "moe/layer/expert_layer.h"
#include "sim/simulation.h"
#include "tests/support/lone_model.h"

namespace synclab {
namespace {

void dump_model(Device& device, const Model& model, const std::filesystem::path& folder, int steps,
                Shape shape, const std::string& text) {
  const auto dump = [&](const char* name, const Buffer& values) {
    std::ofstream(folder / name, std::ios::binary | std::ios::app)
        .write(reinterpret_cast<const char*>(values.data()), values.bytes());
  };
  const auto data =
      text.empty() ? generate_data(256, 1, shape.length) : read_data(text, 256, 1, shape.length);
  testing::LoneModel lone(device, model, shape, 1);
  Batch batch;
  for (int step = 0; step < steps; ++step) {
    data->fill(batch, step, {0, shape.sequences});
    dump("inputs", Buffer::of(std::span(batch.inputs)));
    dump("targets", Buffer::of(std::span(batch.targets)));
    if (step > 0) continue;
    lone.forward(batch);
    lone.backward();
  }
  dump("parameters", lone.parameters);
  dump("gradients", lone.gradients);
}

}  // namespace
}  // namespace synclab

int main(int argc, char** argv) {
  using namespace synclab;
  if (argc < 5) return 2;
  const Shape shape{std::stoi(argv[3]), std::stoi(argv[4])};
  Options options("train", {argv + 5, argv + argc});
  ModelChoice chosen = read_model(options, DeviceMesh{Group::of_first(1)}, true);
  simulate({}, [&](Context& context, std::unique_ptr<Fabric> fabric) {
    const auto device = make_cpu_device(1);
    if (!chosen.experts)
      return dump_model(*device, *chosen.model, argv[1], std::stoi(argv[2]), shape,
                        options.text("data"));
    Transport transport(context, *device, std::move(fabric), {});
    Recorder recorder(transport, nullptr);
    moe::Setup& setup = chosen.experts->setup;
    setup.tokens = shape.tokens();
    setup.make_plans(chosen.experts->exchange.algorithm, ElementType::f32, {0});
    moe::Runtime runtime(transport, recorder, setup);
    dump_model(*device, *moe::make_transformer(setup, &runtime), argv[1], std::stoi(argv[2]), shape,
               options.text("data"));
  });
  return 0;
}
