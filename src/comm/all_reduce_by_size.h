// Takes buffers of any size, for a kind of all-reduce that is made for one.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <utility>

#include "comm/all_reduce.h"

namespace synclab {

class AllReduceBySize final : public AllReduce {
 public:
  // Each member calls `make` by itself, so that must not communicate.
  using Make = std::function<std::unique_ptr<AllReduce>(const Buffer&)>;
  explicit AllReduceBySize(Make make) : make_(std::move(make)) {}

  void start(const Buffer& data) override {
    constexpr size_t kMostKept = 256;
    if (made_.size() > kMostKept) made_.clear();
    std::unique_ptr<AllReduce>& made = made_[{data.count, data.type}];
    if (!made) made = make_(data);
    running_ = made.get();
    running_->start(data);
  }

  bool advance() override { return running_ == nullptr || running_->advance(); }
  const char* choice() const override { return running_ ? running_->choice() : nullptr; }

 private:
  Make make_;
  std::map<std::pair<int64_t, ElementType>, std::unique_ptr<AllReduce>> made_;
  AllReduce* running_ = nullptr;
};

}  // namespace synclab
