#include "experiments/commands/plan/layouts.h"

#include <algorithm>
#include <limits>

#include "experiments/launch/launch.h"
#include "experiments/options/model_options.h"
#include "experiments/options/sync_options.h"

namespace synclab::plan {
namespace {

constexpr int kMostTpSize = 8;
constexpr int kMostPpSize = 16;
constexpr int64_t kMostMicroBatches = 64;

// Enough to overlap all but a small part, and few enough to simulate quickly.
constexpr int64_t kBuckets = 16;

// Up to these, a simulation in full takes about a second.
constexpr double kMostWork = 1e5;
constexpr int64_t kMostParameters = 1 << 28;

std::vector<int> ways_to_divide(int count, int most) {
  std::vector<int> ways;
  for (int way = 1; way <= std::min(count, most); ++way) {
    if (count % way == 0) ways.push_back(way);
  }
  return ways;
}

Options train_options(const Question& question, const Words& more) {
  Words words = question.job;
  words.insert(words.end(), more.begin(), more.end());
  words.insert(words.end(), question.network.begin(), question.network.end());
  return {"train", words};
}

}  // namespace

Words Layout::words() const {
  Words words{"--sync", sync};
  const auto add = [&](const char* name, int64_t value, int64_t usual) {
    if (value != usual) words.insert(words.end(), {name, std::to_string(value)});
  };
  add("--tensor-parallel", tensor, 1);
  add("--pipeline-parallel", pipeline, 1);
  add("--expert-parallel", expert, 0);
  add("--zero", zero, 0);
  add("--micro-batches", micro_batches, 1);
  words.insert(words.end(),
               {"--bucket", bucket_bytes == 0 ? "tensor" : fmt::format("{}K", bucket_bytes >> 10)});
  if (recompute) words.emplace_back("--recompute");
  if (shares.empty()) return words;
  Words each;
  for (const int64_t share : shares) each.push_back(std::to_string(share));
  words.insert(words.end(), {"--batch-shares", join(each, ",")});
  return words;
}

Layouts::Layouts(const Question& question) : question_(question) {
  Options options = train_options(
      question, {"--micro-batches", std::to_string(std::min<int64_t>(question.batch, 1 << 16))});
  prepare_simulation(options, 1, question.backends);
  const ModelChoice chosen = read_model(options, DeviceMesh{Group::of_first(1)}, true);
  if (chosen.recording) {
    refuse("a recorded table has only the layout of its script; run it with `synclab simulate`");
  }
  parameters_ = chosen.model->layout().count();
  if (chosen.experts) experts_ = chosen.experts->setup.config.experts;
}

std::vector<Layout> Layouts::find() {
  std::vector<Layout> found;
  const int ranks = question_.topology.ranks();
  for (const int tensor : ways_to_divide(ranks, kMostTpSize)) {
    for (const int pipeline : ways_to_divide(ranks / tensor, kMostPpSize)) {
      Layout cut{ranks, tensor, pipeline};
      if (cut.dp_size() > question_.batch) continue;
      if (experts_ == 0) {
        add_cut(cut, found);
        continue;
      }

      // Experts over as many as can share them, and over as many as a node has.
      const int in_node = std::max(1, question_.topology.network().ranks_per_node / tensor);
      for (const int most : {experts_, std::min(experts_, in_node)}) {
        const int members = ways_to_divide(cut.dp_size(), most).back();
        if (std::exchange(cut.expert, members) != members) add_cut(cut, found);
      }
    }
  }
  return found;
}

// A later stage of ZeRO sends more, so it is tried only if it spares recomputing or micro-batches.
void Layouts::add_cut(Layout cut, std::vector<Layout>& found) {
  cut.shares = shares_by_speed(
      question_.topology, {Group::of_first(cut.ranks), cut.tensor, cut.pipeline}, question_.batch);
  std::optional<Layout> before;
  for (cut.zero = 0; cut.zero <= (cut.dp_size() > 1 || (cut.ranks == 1 && question_.zero) ? 3 : 0);
       ++cut.zero) {
    if (question_.zero && cut.zero != *question_.zero) continue;
    // Sharded gradients take room for each bucket in use, so theirs are single layers.
    const int64_t held = parameters_ / cut.tensor / cut.pipeline / std::max(1, cut.expert);
    cut.bucket_bytes = cut.zero >= 2 ? 0 : round_up(held * kFloatBytes / kBuckets, 1 << 10);
    const std::optional<Layout> layout = fit(cut);
    if (!layout) continue;
    const auto burden = [](const Layout& l) { return std::pair(l.recompute, l.micro_batches); };
    if (before && cut.zero > 1 && burden(*layout) >= burden(*before)) continue;
    found.push_back(*layout);
    before = layout;
  }
}

std::optional<Layout> Layouts::fit(Layout layout) {
  const int64_t samples = std::min(ceil_div(question_.batch, layout.dp_size()), kMostMicroBatches);
  for (const bool recompute : {false, true}) {
    layout.recompute = recompute;
    layout.micro_batches = samples;
    std::optional<Layout> fitting = check(layout);
    if (!fitting) continue;
    // A pipeline wants as many as there can be.
    for (layout.micro_batches = 1; layout.pipeline == 1 && layout.micro_batches < samples;
         layout.micro_batches *= 2) {
      if (std::optional<Layout> fewer = check(layout)) return fewer;
    }
    return fitting;
  }
  return std::nullopt;
}

std::optional<Layout> Layouts::check(Layout layout) {
  const int ranks = layout.ranks;
  try {
    Options options = train_options(question_, layout.words());
    const PreparedSimulation prepared = prepare_simulation(options, ranks, question_.backends);
    layout.reuses_times =
        prepared.experiment->repeated_work() > kMostWork || parameters_ > kMostParameters;
    layout.is_large = prepared.experiment->repeated_work() > Experiment::kLargeWork;
    layout.memory_bytes = 0;
    for (int rank = 0; rank < ranks; ++rank)
      layout.memory_bytes = std::max(layout.memory_bytes, prepared.experiment->memory_bytes(rank));
  } catch (const Error& error) {
    if (error.fault() != Fault::bad_input) throw;
    return std::nullopt;
  }
  if (least_memory_bytes_ == 0 || layout.memory_bytes < least_memory_bytes_)
    least_memory_bytes_ = layout.memory_bytes;
  if (question_.memory_bytes > 0 && layout.memory_bytes > question_.memory_bytes)
    return std::nullopt;
  return layout;
}

// A replica is as fast as its slowest device.
std::vector<int64_t> shares_by_speed(const Topology& topology, const DeviceMesh& mesh,
                                     int64_t batch) {
  std::vector<double> speeds(mesh.dp_size(), std::numeric_limits<double>::infinity());
  for (int worker = 0; worker < mesh.workers.size(); ++worker) {
    double& speed = speeds[mesh.coordinate_of(worker).dp_rank];
    speed = std::min(speed, topology.device(mesh.workers[worker]).flops_per_s);
  }
  const auto [slowest, fastest] = std::ranges::minmax(speeds);
  if (slowest == fastest) return {};

  // Each sample goes to the replica that would be done with it soonest.
  std::vector<int64_t> samples(speeds.size(), 1);
  const auto done_s = [&](size_t replica) {
    return static_cast<double>(samples[replica] + 1) / speeds[replica];
  };
  for (auto dealt = std::ssize(samples); dealt < std::min<int64_t>(batch, 1 << 16); ++dealt) {
    size_t best = 0;
    for (size_t replica = 1; replica < samples.size(); ++replica) {
      if (done_s(replica) < done_s(best)) best = replica;
    }
    ++samples[best];
  }
  return std::ranges::min(samples) == std::ranges::max(samples) ? std::vector<int64_t>() : samples;
}

}  // namespace synclab::plan
