#include "comm/all_to_all.h"

#include <algorithm>
#include <cstring>
#include <deque>

namespace synclab {
namespace {

class TransportAllToAll final : public AllToAll {
 public:
  TransportAllToAll(Transport& transport, Group group, Tag tag, bool in_rounds)
      : transport_(transport),
        group_(std::move(group)),
        me_(group_.index_of(transport.rank())),
        tag_(tag),
        in_rounds_(in_rounds) {}

  void start(std::span<const PeerBuffer> out, std::span<PeerBuffer> in) override {
    const int n = group_.size();
    moves_.clear();
    posted_ = done_ = 0;
    for (PeerBuffer& buffer : in) {
      if (buffer.member != me_) {
        moves_.push_back({(me_ - buffer.member + n) % n, nullptr, &buffer});
        continue;
      }
      const Buffer& own = std::ranges::find(out, me_, &PeerBuffer::member)->data;
      if (own.bytes() > 0) std::memcpy(buffer.data.data(), own.data(), own.bytes());
      buffer.data.count = own.count;
    }
    for (const PeerBuffer& buffer : out) {
      if (buffer.member != me_) moves_.push_back({(buffer.member - me_ + n) % n, &buffer, nullptr});
    }
    std::ranges::sort(moves_, {}, [](const Move& move) { return 2 * move.round + int{!move.in}; });
    if (requests_.size() < moves_.size()) requests_.resize(moves_.size());
    advance();
  }

  bool advance() override {
    while (true) {
      for (; done_ < posted_ && requests_[done_].done(); ++done_) {
        PeerBuffer* in = moves_[done_].in;
        if (in == nullptr || !in->is_at_most) continue;
        in->data.count = requests_[done_].received_bytes() / element_bytes(in->data.type);
      }
      if (done_ < posted_ || done_ == moves_.size()) return done_ == moves_.size();
      const int round = moves_[posted_].round;
      for (; posted_ < moves_.size() && (!in_rounds_ || moves_[posted_].round == round);
           ++posted_) {
        post(moves_[posted_], requests_[posted_]);
      }
    }
  }

 private:
  struct Move {
    int round;
    const PeerBuffer* out;
    PeerBuffer* in;
  };

  void post(const Move& move, Request& request) {
    if (move.out != nullptr) {
      transport_.send(request, group_[move.out->member], tag_, move.out->data);
    } else if (move.in->is_at_most) {
      transport_.receive_up_to(request, group_[move.in->member], tag_, move.in->data);
    } else {
      transport_.receive(request, group_[move.in->member], tag_, move.in->data);
    }
  }

  Transport& transport_;
  Group group_;
  int me_;
  Tag tag_;
  bool in_rounds_;
  std::vector<Move> moves_;
  std::deque<Request> requests_;  // by move
  size_t posted_ = 0;
  size_t done_ = 0;
};

}  // namespace

std::unique_ptr<AllToAll> make_all_to_all(Transport& transport, const Group& group, Tag tag,
                                          bool in_rounds) {
  return std::make_unique<TransportAllToAll>(transport, group, tag, in_rounds);
}

}  // namespace synclab
