#include "device/modelled/modelled_device.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

namespace synclab {
namespace {

template <class Format>
int64_t as_floats(int64_t count) {
  return count * int64_t{sizeof(Format)} / kFloatBytes;
}

// The floats that a kernel reads and writes. None has enough arithmetic to be bound by it.
struct FloatsMoved {
  int64_t operator()(const kernels::Sum& k) const {
    return k.count * (k.inputs.size + k.outputs.size);
  }
  int64_t operator()(const kernels::SumAndUpdate& k) const {
    return k.count * (k.gradients.size + k.copies.size + (k.rule.mean == nullptr ? 2 : 6));
  }
  template <class Format>
  int64_t operator()(const kernels::SumAs<Format>& k) const {
    return as_floats<Format>(k.count * (k.inputs.size + k.outputs.size));
  }
  template <class Format>
  int64_t operator()(const kernels::Encode<Format>& k) const {
    return k.count + as_floats<Format>(k.count);
  }
  template <class Format>
  int64_t operator()(const kernels::Decode<Format>& k) const {
    return k.count + as_floats<Format>(k.count);
  }
  int64_t operator()(const kernels::ScaledDifference& k) const { return 3 * k.count; }
  int64_t operator()(const kernels::SumSquares& k) const { return k.count; }
  int64_t operator()(const kernels::SumRows& k) const { return (k.rows + 1) * k.width; }
  int64_t operator()(const kernels::RmsNorm& k) const { return 2 * k.rows * k.width; }
  int64_t operator()(const kernels::RmsNormBackward& k) const { return 4 * k.rows * k.width; }
  int64_t operator()(const kernels::MoveHeads& k) const { return 2 * k.items() * k.heads * k.size; }
  int64_t operator()(const kernels::CausalSoftmax& k) const { return 2 * k.items() * k.length; }
  int64_t operator()(const kernels::CausalSoftmaxBackward& k) const {
    return 3 * k.items() * k.length;
  }
  int64_t operator()(const kernels::Gate& k) const { return 3 * k.rows * k.width; }
  int64_t operator()(const kernels::GateBackward& k) const { return 5 * k.rows * k.width; }
  int64_t operator()(const kernels::Embed& k) const { return 2 * k.rows * k.width; }
  int64_t operator()(const kernels::EmbedBackward& k) const { return 3 * k.rows * k.width; }
  int64_t operator()(const kernels::CrossEntropy& k) const { return 2 * k.rows * k.width; }
  int64_t operator()(const kernels::ShareLogits& k) const { return k.of.rows * k.of.width; }
  int64_t operator()(const kernels::SlicedCrossEntropy& k) const {
    return 2 * k.of.rows * k.of.width;
  }
  template <class From, class To>
  int64_t operator()(const kernels::SpreadRows<From, To>& k) const {
    return as_floats<From>(std::min(k.map.rows, k.map.followed) * k.map.width) +
           as_floats<To>(k.map.followed * k.map.width);
  }
  template <class From, class To>
  int64_t operator()(const kernels::GatherRows<From, To>& k) const {
    return as_floats<From>(k.map.followed * k.map.width) + as_floats<To>(k.map.rows * k.map.width);
  }
  int64_t operator()(const kernels::WeighRowsBackward& k) const { return 3 * k.rows * k.width; }
  int64_t operator()(const kernels::ChooseExperts& k) const { return 3 * k.items() * k.r.experts; }
  int64_t operator()(const kernels::RouterLosses& k) const { return k.items() * k.r.experts; }
  int64_t operator()(const kernels::RouterBackward& k) const { return 3 * k.items() * k.r.experts; }
  template <class Body>
  requires Body::kIsBookkeeping int64_t operator()(const Body& /*k*/) const { return 0; }
  int64_t operator()(const kernels::FillPattern& k) const { return k.count; }
  int64_t operator()(const kernels::CountWrong& k) const { return k.count; }
};

class ModelledDevice final : public Device {
 public:
  explicit ModelledDevice(ModelledOptions options) : options_(std::move(options)) {}

  std::string description() const override {
    return fmt::format("modelled: {:g} TFLOP/s and {:g} GB/s, {} arithmetic",
                       options_.speed.flops_per_s / 1e12, options_.speed.memory_bytes_per_s / 1e9,
                       computes() ? "with real" : "no");
  }

  bool computes() const override { return options_.arithmetic != nullptr; }
  bool runs_beside_host() const override { return true; }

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
    if (stream != Stream::compute) charge(stream, 0, 2 * from.bytes());
  }

  void launch(Stream stream, const Kernel& kernel) override {
    if (computes()) options_.arithmetic->launch(stream, kernel);
    charge(stream, 0, kFloatBytes * std::visit(FloatsMoved{}, kernel));
  }

  void gemm(Stream stream, const Gemm& product) override {
    if (computes()) options_.arithmetic->gemm(stream, product);
    const auto& [a, b, c, m, n, k, batch, accumulate] = product;
    charge(stream, 2.0 * static_cast<double>(batch * m * n) * static_cast<double>(k),
           kFloatBytes * batch * (m * k + k * n + m * n));
  }

  void occupy(Stream stream, const Effort& effort) override {
    keep_busy(stream, effort.exact_s + effort.seconds * options_.slowdown +
                          effort.flops / options_.speed.flops_per_s);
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

 private:
  double free_at_s(Stream stream) const {
    return std::max(busy_until_s_[static_cast<int>(stream)], options_.now_s());
  }

  void keep_busy(Stream stream, double seconds) {
    busy_until_s_[static_cast<int>(stream)] = free_at_s(stream) + seconds;
  }

  void charge(Stream stream, double flops, int64_t bytes) {
    keep_busy(stream, std::max(flops / options_.speed.flops_per_s,
                               static_cast<double>(bytes) / options_.speed.memory_bytes_per_s));
  }

  ModelledOptions options_;
  std::array<double, kStreams> busy_until_s_{};
};

}  // namespace

std::unique_ptr<Device> make_modelled_device(ModelledOptions options) {
  return std::make_unique<ModelledDevice>(std::move(options));
}

}  // namespace synclab
