#include "train/parallel/activation_links.h"

#include <fmt/core.h>

#include <utility>

#include "device/formats.h"

namespace synclab {
namespace {

// Above the ids of gradients' operations, and below those of tokens'.
constexpr int64_t kFirstId = int64_t{1} << 46;

// The sums have the rest of the channel's slots.
constexpr Range kSumSlots{2, Tag::kSlots - 2};
Tag tag_of(Phase phase) { return {Channel::activations, static_cast<int>(phase)}; }

void copy_values(Device& device, View from, View to, int64_t count) {
  add_up(device, Stream::compute, {{from.data}, 1}, {{to.data}, 1}, count, from.type);
}

}  // namespace

ActivationLinks::ActivationLinks(Transport& transport, const DeviceMesh& mesh, int64_t count,
                                 const MakeSum& make_sum,
                                 const std::function<double()>& /*updates_s*/)
    : transport_(transport),
      mesh_(mesh),
      worker_(mesh.workers.index_of(transport.rank())),
      coordinate_(mesh.coordinate_of(std::max(0, worker_))),
      control_(transport),
      exposed_(transport),
      bubble_(transport, Activity::bubble) {
  if (arrays(mesh) == 0) return;
  const int64_t stride = worker_ < 0 ? 0 : round_up(count, 64);
  const Buffer arena = transport.allocate(arrays(mesh) * stride);
  if (worker_ < 0) return;
  int64_t taken = 0;
  const auto take = [&] { return arena.slice({taken++ * stride, count}); };
  if (mesh.tp_size > 1) {
    term_ = take();
    sum_ =
        make_sum(mesh.line(coordinate_, &MeshCoordinate::tp_rank, mesh.tp_size), count, kSumSlots);
  }
  if (mesh.pp_size == 1) return;
  for (Way& way : ways_) {
    way.outgoing = take().as_type(ElementType::byte);
    way.incoming = take().as_type(ElementType::byte);
  }
}

void ActivationLinks::begin_step(int64_t step, int64_t micro_batches) {
  begin_forward_only(step, micro_batches);
  expect(Phase::backward, micro_batches);
}

void ActivationLinks::begin_forward_only(int64_t step, int64_t micro_batches) {
  step_ = step;
  expect(Phase::forward, micro_batches);
}

void ActivationLinks::expect(Phase phase, int64_t micro_batches) {
  if (neighbour(phase, -1) < 0) return;
  ways_[static_cast<int>(phase)].expected = micro_batches;
  listen(phase);
}

void ActivationLinks::all_reduce(View part, int64_t count, int layer, Phase phase) {
  Device& device = transport_.device();
  const int64_t first = (part.data - term_.data()) / element_bytes(part.type);
  const Buffer data = term_.as_type(part.type).slice({first, count});
  exposed_.time({"all-reduce", layer}, [&] {
    if (!sum_->is_stream_ordered()) wait_for_device();
    const double start_s = transport_.context().now_s();
    const uint64_t range = device.begin_range("all-reduce", layer);
    if (sum_->is_stream_ordered()) {
      const Stamp start(transport_);
      device.wait_event(Stream::compute, sum_->enqueue(data, start.event()));
      queued_.push_back({records_.size(), start, Stamp(transport_)});
    } else {
      sum_->start(data);
      transport_.wait_until([&] { return sum_->advance(); },
                            [&] { return fmt::format("layer {} (tensor all-reduce)", layer); });
    }
    device.end_range(range);
    records_.push_back(
        {.id = next_id(worker_ - coordinate_.tp_rank),
         .step = step_,
         .rank = transport_.rank(),
         .participants = mesh_.tp_size,
         .bucket = -1,
         .layer = layer,
         .bytes = data.bytes(),
         .start_s = start_s,
         .transfer_s = transport_.context().now_s() - start_s,
         .operation = Label("all-reduce"),
         .algorithm =
             Label(sum_->is_stream_ordered() || sum_->choice() != nullptr ? "nccl" : "ring"),
         .pass = Label(name_of(phase)),
         .parallelism = Label("tensor")});
  });
}

void ActivationLinks::send_values(Phase phase, View values, int64_t count) {
  Way& way = ways_[static_cast<int>(phase)];
  wait_for_stages("send", neighbour(phase, 1),
                  [&] { transport_.wait(way.sending, "handing activations to the next stage"); });
  look();
  const Buffer message = way.outgoing.slice({0, count * element_bytes(values.type)});
  copy_values(transport_.device(), values, message, count);
  wait_for_device();
  way.open = std::ssize(records_);
  records_.push_back({.id = next_id(worker_),
                      .step = step_,
                      .rank = transport_.rank(),
                      .participants = 1,
                      .bucket = -1,
                      .bytes = message.bytes(),
                      .start_s = transport_.context().now_s(),
                      .operation = Label("send"),
                      .pass = Label(name_of(phase)),
                      .parallelism = Label("pipeline")});
  transport_.send(way.sending, neighbour(phase, 1), tag_of(phase), message);
  progress();
}

// The next message may come while this one is computed on.
void ActivationLinks::receive_values(Phase phase, View values, int64_t count) {
  Way& way = ways_[static_cast<int>(phase)];
  wait_for_stages("receive", neighbour(phase, -1),
                  [&] { transport_.wait(way.receiving, "activations from another stage"); });
  copy_values(transport_.device(), {way.incoming.data(), values.type}, values, count);
  wait_for_device();
  listen(phase);
}

void ActivationLinks::progress() {
  const auto is_busy = [](const Way& way) { return !way.sending.done() || !way.receiving.done(); };
  if (is_busy(ways_[0]) || is_busy(ways_[1])) transport_.progress();
  if (!queued_.empty()) sum_->advance();  // which reports a failure
  look();
}

void ActivationLinks::wait_for_stages(std::string_view operation, int peer,
                                      const std::function<void()>& wait) {
  wait_for_device();
  bubble_.time({.operation = operation, .peer = peer}, std::cref(wait));
  wait_for_device();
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
  if (mesh_.pp_size == 1) return;
  wait_for_stages("barrier", -1, [&] {
    for (Way& way : ways_) transport_.wait(way.sending, "handing activations to the next stage");
    look();
    control_.barrier(mesh_.line(coordinate_, &MeshCoordinate::pp_rank, mesh_.pp_size),
                     "the other stages");
  });
}

void ActivationLinks::record(Recorder& recorder) {
  for (const auto& [index, start, end] : queued_) {
    records_[index].start_s = start.time_s(transport_.device());
    records_[index].transfer_s = end.time_s(transport_.device()) - records_[index].start_s;
  }
  queued_.clear();
  for (OperationRecord& record : records_) {
    record.start_s = recorder.aligned(record.start_s);
    recorder.add(record);
  }
  records_.clear();
}

void ActivationLinks::forget() {
  queued_.clear();
  records_.clear();
  exposed_.take_s();
  bubble_.take_s();
}

// The rank so many stages on in this phase, or -1.
int ActivationLinks::neighbour(Phase phase, int hops) const {
  MeshCoordinate at = coordinate_;
  at.pp_rank += phase == Phase::forward ? hops : -hops;
  return at.pp_rank < 0 || at.pp_rank >= mesh_.pp_size ? -1 : mesh_.rank_at(at);
}

void ActivationLinks::listen(Phase phase) {
  Way& way = ways_[static_cast<int>(phase)];
  if (way.expected == 0) return;
  --way.expected;
  transport_.receive_up_to(way.receiving, neighbour(phase, -1), tag_of(phase), way.incoming);
}

void ActivationLinks::wait_for_device() { wait_for(transport_.device().record(Stream::compute)); }

void ActivationLinks::wait_for(Event event) {
  Device& device = transport_.device();
  if (device.reached(event)) return;
  transport_.wait_until([&] { return device.reached(event); }, [] { return "computing"; });
}

// The tensor-parallel ranks of a group count their operations alike, so the first can stand for all
// in a sum.
int64_t ActivationLinks::next_id(int worker) {
  return kFirstId + operations_++ * mesh_.workers.size() + worker;
}

}  // namespace synclab
