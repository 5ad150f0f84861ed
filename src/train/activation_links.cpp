#include "train/activation_links.h"

#include <fmt/core.h>

#include <utility>

namespace synclab {
namespace {

// Above the ids of gradients' operations, and below those of tokens'.
constexpr int64_t kFirstId = int64_t{1} << 46;

// The sums have the rest of the channel's slots.
constexpr Range kSumSlots{2, Tag::kSlots - 2};
Tag tag_of(Phase phase) { return {Channel::activations, static_cast<int>(phase)}; }

void copy_floats(Device& device, const float* from, float* to, int64_t count) {
  device.launch(Stream::compute, kernels::Sum{{{from}, 1}, {{to}, 1}, count});
}

}  // namespace

ActivationLinks::ActivationLinks(Transport& transport, const Grid& grid, int64_t count,
                                 const MakeSum& make_sum, std::function<double()> updates_s)
    : transport_(transport),
      grid_(grid),
      worker_(grid.workers.index_of(transport.rank())),
      position_(grid.position_of(std::max(0, worker_))),
      control_(transport),
      exposed_(transport),
      bubble_(transport),
      updates_s_(std::move(updates_s)) {
  if (arrays(grid) == 0) return;
  const int64_t stride = worker_ < 0 ? 0 : round_up(count, 64);
  const Buffer arena = transport.allocate(arrays(grid) * stride);
  if (worker_ < 0) return;
  int64_t taken = 0;
  const auto take = [&] { return arena.slice({taken++ * stride, count}); };
  if (grid.slices > 1) {
    term_ = take();
    sum_ = make_sum(grid.line(position_, &Position::slice, grid.slices), count, kSumSlots);
  }
  if (grid.stages == 1) return;
  for (Way& way : ways_) {
    way.outgoing = take();
    way.incoming = take();
  }
}

void ActivationLinks::begin_step(int64_t step, int64_t micro_batches) {
  step_ = step;
  for (const Phase phase : {Phase::forward, Phase::backward}) {
    if (neighbour(phase, -1) < 0) continue;
    ways_[static_cast<int>(phase)].expected = micro_batches;
    listen(phase);
  }
}

void ActivationLinks::sum(int64_t count, int layer, Phase phase) {
  exposed_.time([&] {
    wait_for_device();
    const double start_s = transport_.context().now_s();
    const uint64_t range = transport_.device().begin_range("all-reduce", layer);
    sum_->start(term_.slice({0, count}));
    transport_.wait_until([&] { return sum_->advance(); },
                          [&] { return fmt::format("layer {} (tensor all-reduce)", layer); });
    transport_.device().end_range(range);
    records_.push_back({.id = next_id(worker_ - position_.slice),
                        .step = step_,
                        .rank = transport_.rank(),
                        .participants = grid_.slices,
                        .bucket = -1,
                        .layer = layer,
                        .bytes = count * kFloatBytes,
                        .start_s = start_s,
                        .transfer_s = transport_.context().now_s() - start_s,
                        .operation = Label("all-reduce"),
                        .algorithm = Label("ring"),
                        .pass = Label(name_of(phase)),
                        .parallelism = Label("tensor")});
  });
}

void ActivationLinks::send(Phase phase, const float* values, int64_t count) {
  Way& way = ways_[static_cast<int>(phase)];
  wait_for_stages([&] { transport_.wait(way.sending, "handing activations to the next stage"); });
  look();
  copy_floats(transport_.device(), values, way.outgoing.floats(), count);
  wait_for_device();
  way.open = std::ssize(records_);
  records_.push_back({.id = next_id(worker_),
                      .step = step_,
                      .rank = transport_.rank(),
                      .participants = 1,
                      .bucket = -1,
                      .bytes = count * kFloatBytes,
                      .start_s = transport_.context().now_s(),
                      .operation = Label("send"),
                      .pass = Label(name_of(phase)),
                      .parallelism = Label("pipeline")});
  transport_.send(way.sending, neighbour(phase, 1), tag_of(phase), way.outgoing.slice({0, count}));
  progress();
}

// The next message may come while this one is computed on.
void ActivationLinks::receive(Phase phase, float* values, int64_t count) {
  Way& way = ways_[static_cast<int>(phase)];
  wait_for_stages([&] { transport_.wait(way.receiving, "activations from another stage"); });
  copy_floats(transport_.device(), way.incoming.floats(), values, count);
  wait_for_device();
  listen(phase);
}

void ActivationLinks::progress() {
  const auto is_busy = [](const Way& way) { return !way.sending.done() || !way.receiving.done(); };
  if (is_busy(ways_[0]) || is_busy(ways_[1])) transport_.progress();
  look();
}

void ActivationLinks::wait_for_stages(const std::function<void()>& wait) {
  wait_for_device();
  const double before_s = updates_s_();
  bubble_.time(std::cref(wait));
  wait_for_device();
  filled_s_ += updates_s_() - before_s;
}

// Takes note of sends that have ended.
void ActivationLinks::look() {
  for (Way& way : ways_) {
    if (way.open < 0 || !way.sending.done()) continue;
    OperationRecord& record = records_[std::exchange(way.open, -1)];
    record.transfer_s = transport_.context().now_s() - record.start_s;
  }
}

void ActivationLinks::flush() {
  if (grid_.stages == 1) return;
  wait_for_stages([&] {
    for (Way& way : ways_) transport_.wait(way.sending, "handing activations to the next stage");
    look();
    control_.barrier(grid_.line(position_, &Position::stage, grid_.stages), "the other stages");
  });
}

void ActivationLinks::record(Recorder& recorder) {
  for (OperationRecord& record : records_) {
    record.start_s = recorder.aligned(record.start_s);
    recorder.add(record);
  }
  records_.clear();
}

// The rank so many stages on in this phase, or -1.
int ActivationLinks::neighbour(Phase phase, int hops) const {
  Position at = position_;
  at.stage += phase == Phase::forward ? hops : -hops;
  return at.stage < 0 || at.stage >= grid_.stages ? -1 : grid_.rank_at(at);
}

void ActivationLinks::listen(Phase phase) {
  Way& way = ways_[static_cast<int>(phase)];
  if (way.expected == 0) return;
  --way.expected;
  transport_.receive_up_to(way.receiving, neighbour(phase, -1), tag_of(phase), way.incoming);
}

void ActivationLinks::wait_for_device() {
  Device& device = transport_.device();
  const Event computed = device.record(Stream::compute);
  if (device.reached(computed)) return;
  transport_.wait_until([&] { return device.reached(computed); }, [] { return "computing"; });
}

// The slices of a group count their operations alike, so the first can stand for all in a sum.
int64_t ActivationLinks::next_id(int worker) {
  return kFirstId + operations_++ * grid_.workers.size() + worker;
}

}  // namespace synclab
