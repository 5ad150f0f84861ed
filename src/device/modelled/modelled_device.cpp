#include "device/modelled/modelled_device.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "device/modelled/costs.h"

namespace synclab {
namespace {

class ModelledDevice final : public Device {
 public:
  explicit ModelledDevice(ModelledOptions options) : options_(std::move(options)) {}

  std::string description() const override {
    const std::string in_bf16 =
        options_.speed.bf16_speedup == 1
            ? ""
            : fmt::format(" ({:g} in bf16)", peak_flops_per_s(ElementType::bf16) / 1e12);
    return fmt::format("modelled: {:g} TFLOP/s{} and {:g} GB/s, {} arithmetic",
                       options_.speed.flops_per_s / 1e12, in_bf16,
                       options_.speed.memory_bytes_per_s / 1e9, computes() ? "with real" : "no");
  }

  bool computes() const override { return options_.arithmetic != nullptr; }
  bool runs_beside_host() const override { return true; }

  double peak_flops_per_s(ElementType type) const override {
    return options_.speed.flops_per_s *
           (type == ElementType::bf16 ? options_.speed.bf16_speedup : 1);
  }
  int64_t memory_bytes() const override { return options_.memory_bytes; }

  // Where no memory is needed, an allocation is only an address of its own.
  Allocation allocate(int64_t count, ElementType type) override {
    Allocation memory = allocate_host(computes() || options_.has_memory ? count : 1, type);
    memory.count = count;
    return memory;
  }

  void copy(Stream stream, const Buffer& from, const Buffer& to) override {
    if (computes()) options_.arithmetic->copy(stream, from, to);
    // On the compute stream these are the few words that the host reads and writes, which a run
    // without arithmetic leaves out. Both must take the same time.
    if (stream != Stream::compute) charge(stream, {.bytes = 2 * from.bytes()});
  }

  void launch(Stream stream, const Kernel& kernel) override {
    if (computes()) options_.arithmetic->launch(stream, kernel);
    charge(stream, cost_of(kernel));
  }

  void multiply(Stream stream, const Product& product) override {
    if (computes()) options_.arithmetic->multiply(stream, product);
    charge(stream, cost_of(product));
  }

  int64_t prepare_attention(const AttentionShape& shape) override {
    return computes() ? options_.arithmetic->prepare_attention(shape) : 0;
  }

  void attention(Stream stream, const AttentionCall& call) override {
    if (computes()) options_.arithmetic->attention(stream, call);
    charge(stream, cost_of(call));
  }

  AttentionReport attention_report() const override {
    return computes() ? options_.arithmetic->attention_report() : AttentionReport{.modelled = true};
  }

  void occupy(Stream stream, const Effort& effort) override {
    keep_busy(stream, effort.exact_s + effort.seconds * options_.slowdown +
                          effort.flops / peak_flops_per_s(effort.precision));
  }

  // An event's number is the bits of its time.
  Event record(Stream stream) override {
    return {stream, std::bit_cast<int64_t>(free_at_s(stream))};
  }
  std::optional<double> time_of(Event event) override {
    return std::bit_cast<double>(event.number);
  }

  bool reached(Event event) override {
    const auto time_s = std::bit_cast<double>(event.number);
    if (options_.now_s() >= time_s) return true;
    options_.wake_by(time_s);
    return false;
  }

  void synchronize(Stream stream) override {
    const double left_s = free_at_s(stream) - options_.now_s();
    if (left_s > 0) options_.sleep(left_s);
    // The sleep may end a rounding error early.
    double& busy_until_s = busy_until_s_[static_cast<int>(stream)];
    busy_until_s = std::min(busy_until_s, options_.now_s());
  }

  void wait_event(Stream stream, Event event) override {
    busy_until_s_[static_cast<int>(stream)] = std::max(free_at_s(stream), *time_of(event));
  }

 private:
  double free_at_s(Stream stream) const {
    return std::max(busy_until_s_[static_cast<int>(stream)], options_.now_s());
  }

  void keep_busy(Stream stream, double seconds) {
    busy_until_s_[static_cast<int>(stream)] = free_at_s(stream) + seconds;
  }

  void charge(Stream stream, const Cost& cost) {
    keep_busy(stream,
              std::max(cost.flops / peak_flops_per_s(cost.precision),
                       static_cast<double>(cost.bytes) / options_.speed.memory_bytes_per_s));
  }

  ModelledOptions options_;
  std::array<double, kStreams> busy_until_s_{};
};

}  // namespace

std::unique_ptr<Device> make_modelled_device(ModelledOptions options) {
  return std::make_unique<ModelledDevice>(std::move(options));
}

}  // namespace synclab
