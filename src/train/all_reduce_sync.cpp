#include "train/all_reduce_sync.h"

#include <utility>

namespace synclab {
namespace {

// Communication gets its turn between pieces, so a piece should hold the host for well under a
// millisecond. A launch on a GPU does that at any size.
int64_t piece_count(const Device& device) {
  return device.runs_beside_host() ? 64 << 20 : 256 << 10;
}

}  // namespace

AllReduceSync::AllReduceSync(Transport& transport, SyncSetup setup,
                             std::unique_ptr<AllReduce> all_reduce)
    : GradientSync(transport, std::move(setup)), queue_(std::move(all_reduce)) {
  const SyncSetup& given = this->setup();
  if (!given.optimizer || !is_worker()) return;
  const int64_t most = piece_count(transport.device());
  for (const Range& bucket : given.buckets) {
    pieces_before_.push_back(std::ssize(pieces_));
    for (int64_t i = 0; i < ceil_div(bucket.count, most); ++i) {
      pieces_.push_back(bucket.block(i, most));
    }
  }
  pieces_before_.push_back(std::ssize(pieces_));
  optimizer_.emplace(transport.device(), *given.optimizer, pieces_);
}

TrainingState AllReduceSync::state() const {
  if (!optimizer_) return {};
  return {TrainingState::Kind::alike, optimizer_->state([&](int64_t piece) {
            return setup().parameters.slice(pieces_[piece]);
          })};
}

void AllReduceSync::on_begin_step() {
  queue_.begin_step();
  optimised_ = 0;
  squares_.reset();
  if (optimizer_) optimizer_->begin_step(step());
}

void AllReduceSync::progress() {
  GradientSync::progress();
  // With nothing in flight, use the sums while they are still in cache.
  while (!in_flight() && optimise_one_piece()) {
  }
}

double AllReduceSync::measure() {
  if (!is_worker()) return 0;
  if (!squares_) {
    wait_until([&] {
      // The optimiser fills the time until the last buckets are back.
      while (optimise_one_piece()) progress();
      return ended() == buckets();
    });
    squares_ = optimizer_ ? optimizer_->squares() : 0;
  }
  return worker_index() == 0 ? *squares_ : 0;
}

double AllReduceSync::on_finish_step(std::optional<double> all_squares) {
  const double share = measure();
  if (optimizer_ && optimizer_->clips()) {
    optimizer_->clip_by(all_squares.value_or(*squares_));
    updates().time([&] {
      for (int64_t i = 0; i < std::ssize(pieces_); ++i) {
        optimizer_->update(Stream::compute, i, setup().gradients.slice(pieces_[i]),
                           setup().parameters.slice(pieces_[i]));
      }
    });
  }
  return share;
}

void AllReduceSync::advance() {
  const Buffer& travelling = setup().travelling();
  queue_.advance(
      ready(), [&](int bucket) { return travelling.slice(setup().buckets[bucket]); },
      [&](int bucket) {
        end_bucket(bucket, travelling, setup().gradients, queue_.collective().choice());
      });
}

// When clipping, no piece can be updated until the norm of all is known, so this only measures.
bool AllReduceSync::optimise_one_piece() {
  if (!optimizer_ || optimised_ == pieces_before_[ended()]) return false;
  const Range piece = pieces_[optimised_];
  const Buffer gradient = setup().gradients.slice(piece);
  updates().time([&] {
    if (optimizer_->clips()) {
      optimizer_->measure(Stream::compute, optimised_, gradient);
    } else {
      optimizer_->update(Stream::compute, optimised_, gradient, setup().parameters.slice(piece));
    }
  });
  ++optimised_;
  return true;
}

}  // namespace synclab
