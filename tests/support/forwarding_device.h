// A device that passes every call on, for those that watch or time some of them.
#pragma once

#include <memory>

#include "device/device.h"

namespace synclab::testing {

class ForwardingDevice : public Device {
 public:
  explicit ForwardingDevice(std::unique_ptr<Device> inner) : inner_(std::move(inner)) {}

  std::string description() const override { return inner_->description(); }
  MemoryKind memory_kind() const override { return inner_->memory_kind(); }
  bool computes() const override { return inner_->computes(); }
  bool runs_beside_host() const override { return inner_->runs_beside_host(); }
  Allocation allocate(int64_t count, ElementType type) override {
    return inner_->allocate(count, type);
  }
  Allocation allocate_pinned(int64_t bytes) override { return inner_->allocate_pinned(bytes); }
  std::string share(const Allocation& memory) override { return inner_->share(memory); }
  Allocation map(const std::string& key) override { return inner_->map(key); }
  void copy(Stream stream, const Buffer& from, const Buffer& to) override {
    inner_->copy(stream, from, to);
  }
  void launch(Stream stream, const Kernel& kernel) override { inner_->launch(stream, kernel); }
  void multiply(Stream stream, const Product& product) override {
    inner_->multiply(stream, product);
  }
  void gemm(Stream stream, const Gemm& product) override { inner_->gemm(stream, product); }
  void multiply_grouped(Stream stream, std::span<const Product> products) override {
    inner_->multiply_grouped(stream, products);
  }
  int64_t prepare_attention(const AttentionShape& shape) override {
    return inner_->prepare_attention(shape);
  }
  void attention(Stream stream, const AttentionCall& call) override {
    inner_->attention(stream, call);
  }
  AttentionReport attention_report() const override { return inner_->attention_report(); }
  Event record(Stream stream) override { return inner_->record(stream); }
  bool reached(Event event) override { return inner_->reached(event); }
  void synchronize(Stream stream) override { inner_->synchronize(stream); }
  void wait_event(Stream stream, Event event) override { inner_->wait_event(stream, event); }
  std::optional<double> time_of(Event event) override { return inner_->time_of(event); }
  void begin_step() override { inner_->begin_step(); }
  void* native_stream(Stream stream) override { return inner_->native_stream(stream); }

 private:
  std::unique_ptr<Device> inner_;
};

}  // namespace synclab::testing
