#include "experiments/checkpoint_options.h"

#include "core/checksum.h"
#include "core/units.h"

namespace synclab {
namespace {

std::string describe(const ParameterLayout& layout) {
  uint64_t sum = 0;
  for (const Tensor& tensor : layout.tensors()) {
    const std::string shape =
        fmt::format("{} {} {}", tensor.name, tensor.range.count, tensor.columns);
    Checksum one;
    one.add(std::as_bytes(std::span(shape)));
    sum = scramble(sum) + one.value();
  }
  return fmt::format("{} parameters in shape {:016x}", format_count(layout.count()), sum);
}

int64_t read_interval(Options& options, int64_t local_steps) {
  constexpr int64_t kUsualSteps = 100;
  options.default_to("checkpoint-every", std::to_string(round_up(kUsualSteps, local_steps)));
  const int64_t every = options.integer("checkpoint-every", 1, 1'000'000'000);
  if (every % local_steps == 0) return every;
  refuse(
      "--checkpoint-every must be a multiple of --local-steps {}, when the workers have one model",
      local_steps);
}

}  // namespace

CheckpointOptions read_checkpoint_options(Options& options, const TrainOptions& train,
                                          const ParameterLayout& layout, const Dataset& data) {
  CheckpointOptions checkpoints{.folder = options.text("checkpoint"),
                                .resume = options.flag("resume")};
  if (checkpoints.folder.empty()) {
    if (checkpoints.resume || options.given("checkpoint-every"))
      refuse("--{} needs --checkpoint DIR", checkpoints.resume ? "resume" : "checkpoint-every");
    const std::filesystem::path saved_to = options.text("save");
    if (saved_to.empty()) return checkpoints;
    checkpoints.folder =
        saved_to / "synclab-checkpoint";  // from which rank 0 gets the others' parts
  } else {
    checkpoints.every = read_interval(options, train.local_steps);
  }
  // A step's samples follow from its number and these, so they are the place in the data.
  checkpoints.facts = {{"the model", describe(layout)}, {"the data", data.description()}};
  for (const char* name : {"seed", "batch", "seq", "optimizer"})
    checkpoints.facts[fmt::format("--{}", name)] = to_text(options.resolved().at(name));
  return checkpoints;
}

}  // namespace synclab
