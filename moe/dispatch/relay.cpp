#include "moe/dispatch/relay.h"

#include <algorithm>
#include <set>

namespace synclab::moe {
namespace {

// The second hop ends up to two of its pieces after the first, so they should be small. But a piece
// must be worth a message.
constexpr int64_t kPieces = 16;
constexpr int64_t kLeastPieceBytes = 256 << 10;

// Each piece of a message has a tag of its own, by which the records tell them apart.
constexpr int kFirstSlot = 2;

}  // namespace

bool Relay::Pieces::are_done() const {
  for (int64_t i = 0; i < size(); ++i) {
    if (!is_done(i)) return false;
  }
  return true;
}

Relay::Relay(HopExecutor& first, HopExecutor& second)
    : first_(first), second_(second), transport_(first.transport_) {}

void Relay::cut_messages() {
  const ExchangeShape& shape = first_.shape_;
  const auto nodes = std::ssize(std::set(shape.nodes.begin(), shape.nodes.end()));
  const int64_t a_message = ceil_div(2 * kPieces, std::max<int64_t>(1, nodes - 1));
  cut(first_out_, first_, false, a_message);
  cut(first_in_, first_, true, a_message);
  cut(second_out_, second_, false, kPieces);
  cut(second_in_, second_, true, kPieces);
  find_rows_of_pieces();
  window_rows_ =
      std::max(first_.landed_rows() / kPieces, ceil_div(4 * kLeastPieceBytes, shape.row_bytes()));
}

// Both ends of a message know its rows, and so cut it alike.
void Relay::cut(Pieces& pieces, const HopExecutor& hop, bool incoming, int64_t most) const {
  pieces.all.clear();
  for (const HopExecutor::Peer& peer : incoming ? hop.in_ : hop.out_) {
    const int64_t rows = peer.is_near ? 0 : peer.counts.rows;
    const auto message_in = [&](const HopExecutor::Boxes& boxes) {
      return incoming ? hop.message_from(boxes, peer, rows)
                      : hop.rows_of(boxes.outbox, peer.box_row, rows);
    };
    const Buffer message = message_in(hop.back_);
    const int64_t count =
        std::min(rows, std::clamp<int64_t>(message.bytes() / kLeastPieceBytes, 1, most));
    for (int64_t i = 0; i < count; ++i) {
      const Range part = Range{0, rows}.part(i, count);
      const auto slot = static_cast<int>(kFirstSlot + 2 * i + (hop.is_last_ ? 1 : 0));
      pieces.all.push_back({hop.pipeline_.rank_of(peer.member),
                            {Channel::tokens, slot},
                            hop.rows_of(message_in(hop.there_), part.begin, part.count),
                            hop.rows_of(message, part.begin, part.count),
                            {peer.landing_row + part.begin, part.count}});
    }
  }
  if (std::ssize(pieces.requests) < pieces.size()) pieces.requests.resize(pieces.size());
}

// A GPU's lists are not at hand, so there a piece counts as packed from all rows. Its node mates
// are usually near, and need no pieces.
void Relay::find_rows_of_pieces() {
  for (Piece& piece : second_out_.all) piece.landed = {0, first_.landed_rows()};
  if (second_out_.all.empty() || second_.planner_.memory_kind() != MemoryKind::host) return;

  const kernels::Sending& s = second_.sending_;
  const int64_t width = second_.shape_.width;
  std::vector<int32_t> held_rows(s.starts[2 * s.lanes] - s.starts[s.lanes]);  // message by message
  for (int64_t i = 0; i < s.size; ++i) {
    if (s.keys[s.size + i] != kNone)
      held_rows[s.places[s.size + i] - s.starts[s.lanes]] = s.held[i].row;
  }
  auto piece = second_out_.all.begin();
  auto row = held_rows.begin();
  for (const HopExecutor::Peer& peer : second_.out_) {
    const auto end = row + peer.counts.rows;
    for (; !peer.is_near && row != end; ++piece) {
      row += piece->back.count / width;
      piece->landed.count = *std::prev(row) + 1;
    }
    row = end;
  }
}

void Relay::post(Pieces& pieces, int64_t i, bool sends) {
  Piece& piece = pieces.all[i];
  piece.is_posted = true;
  const Buffer& rows = dispatches_ ? piece.there : piece.back;
  sends ? transport_.send(pieces.requests[i], piece.rank, piece.tag, rows)
        : transport_.receive(pieces.requests[i], piece.rank, piece.tag, rows);
}

void Relay::begin(bool dispatches) {
  dispatches_ = dispatches;
  for (Pieces* pieces : {&first_out_, &first_in_, &second_out_, &second_in_}) {
    for (Piece& piece : pieces->all) piece.is_posted = false;
  }
  posted_ = passed_ = launched_rows_ = 0;
  launched_ = {};
}

void Relay::begin_dispatch() {
  begin(true);
  for (int64_t i = 0; i < first_out_.size(); ++i) post(first_out_, i, true);
  for (int64_t i = 0; i < second_in_.size(); ++i) post(second_in_, i, false);
}

bool Relay::advance_dispatch() {
  Device& device = transport_.device();
  const int64_t rows = first_.landed_rows();
  while (passed_ < posted_ && first_in_.is_done(passed_)) ++passed_;
  const int64_t landed = passed_ < first_in_.size() ? first_in_.all[passed_].landed.begin : rows;
  int64_t under_way = 0;  // rows
  for (int64_t i = passed_; i < posted_; ++i)
    under_way += first_in_.is_done(i) ? 0 : first_in_.all[i].landed.count;
  for (; posted_ < first_in_.size() && under_way < window_rows_; ++posted_) {
    under_way += first_in_.all[posted_].landed.count;
    post(first_in_, posted_, false);
  }

  while (device.reached(launched_)) {
    for (int64_t i = 0; i < second_out_.size(); ++i) {
      const Piece& piece = second_out_.all[i];
      if (!piece.is_posted && piece.landed.end() <= launched_rows_) post(second_out_, i, true);
    }
    if (launched_rows_ == landed)
      return landed == rows && first_out_.are_done() && second_out_.are_done() &&
             second_in_.are_done();
    const Range next{launched_rows_, std::min(window_rows_, landed - launched_rows_)};
    second_.packing_.spread(Stream::tokens, first_.dispatch_landing(), second_.there_.targets,
                            next);
    launched_rows_ = next.end();
    launched_ = device.record(Stream::tokens);
  }
  return false;
}

void Relay::begin_combine() {
  begin(false);
  for (int64_t i = second_in_.size(); i-- > 0;) post(second_in_, i, true);
  for (int64_t i = second_out_.size(); i-- > 0;) post(second_out_, i, false);
  for (int64_t i = first_out_.size(); i-- > 0;) post(first_out_, i, false);
}

// Here `launched_rows_` count from the end.
bool Relay::advance_combine() {
  Device& device = transport_.device();
  const int64_t rows = first_.landed_rows();
  int64_t awaited = 0;  // the rows below this may still get a result
  for (int64_t i = 0; i < second_out_.size(); ++i) {
    if (!second_out_.is_done(i)) awaited = std::max(awaited, second_out_.all[i].landed.end());
  }
  while (device.reached(launched_)) {
    const int64_t summed_from = rows - launched_rows_;
    for (; posted_ < first_in_.size(); ++posted_) {
      const int64_t i = first_in_.size() - 1 - posted_;
      if (first_in_.all[i].landed.begin < summed_from) break;
      post(first_in_, i, true);
    }
    if (summed_from <= awaited)
      return summed_from == 0 && first_in_.are_done() && first_out_.are_done() &&
             second_in_.are_done();
    const int64_t count = std::min(window_rows_, summed_from - awaited);
    second_.packing_.gather(Stream::tokens, second_.back_.targets, first_.landing(),
                            {summed_from - count, count});
    launched_rows_ += count;
    launched_ = device.record(Stream::tokens);
  }
  return false;
}

}  // namespace synclab::moe
