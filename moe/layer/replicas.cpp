#include "moe/layer/replicas.h"

#include <algorithm>

namespace synclab::moe {
namespace {

// Gradient sync never talks within a group on this channel.
constexpr Tag kTag{Channel::experts, Tag::kSlots - 1};

// The most that a member lends in any layer, and borrows.
std::pair<int64_t, int64_t> most_loans(const Setup& setup, int member) {
  std::pair<int64_t, int64_t> most;
  for (const Placement& placement : setup.placements) {
    const Loans loans(placement, member);
    most = {std::max(most.first, std::ssize(loans.lent)),
            std::max(most.second, std::ssize(loans.borrowed))};
  }
  return most;
}

// One for each peer. `first` is the first loan's memory.
std::vector<PeerBuffer> parcels_of(const std::vector<Loans::Loan>& loans, const Buffer& first) {
  std::vector<PeerBuffer> buffers;
  for (int64_t i = 0; i < std::ssize(loans); ++i) {
    if (i == 0 || loans[i].member != loans[i - 1].member) {
      buffers.push_back({loans[i].member, first.slice({i * first.count, 0})});
    }
    buffers.back().data.count += first.count;
  }
  return buffers;
}

}  // namespace

Loans::Loans(const Placement& placement, int me) {
  for (int slot = 0; slot < placement.slots(); ++slot) {
    const int home = placement.home_of(placement.expert_in(slot));
    const int user = placement.member_of(slot);
    if (home == me && user != me) lent.push_back({user, slot});
    if (home != me && user == me) borrowed.push_back({home, slot});
  }
  std::ranges::stable_sort(borrowed, {}, &Loan::member);
}

ReplicaRoom::ReplicaRoom(Transport& transport, const Setup& setup, const Group& group)
    : transport_(transport),
      size_(setup.expert_floats()),
      carrier_(make_all_to_all(transport, group, kTag)) {
  const int me = group.index_of(transport.rank());
  for (const Placement& placement : setup.placements) loans_.emplace_back(placement, me);
  if (setup.placements[0].slots() == setup.config.experts) return;
  const auto [lent, borrowed] = most_loans(setup, me);
  most_borrowed_ = borrowed;
  lent_ = transport.allocate(lent * size_);
  weights_ = transport.allocate(std::ssize(loans_) * borrowed * size_, setup.transformer.precision);
  gradients_ = transport.allocate(borrowed * size_);
}

int64_t ReplicaRoom::bytes(const Setup& setup, int member) {
  const auto [lent, borrowed] = most_loans(setup, member);
  const int64_t weights =
      std::ssize(setup.placements) * borrowed * element_bytes(setup.transformer.precision);
  return ((lent + borrowed) * kFloatBytes + weights) * setup.expert_floats();
}

void ReplicaRoom::move(int layer, bool to_replicas) {
  std::vector<PeerBuffer> at_home =
      parcels_of(loans_[layer].lent, to_replicas ? lent_weights(0) : returned_gradient(0));
  std::vector<PeerBuffer> abroad =
      parcels_of(loans_[layer].borrowed, to_replicas ? weights(layer, 0) : gradient(0));
  if (at_home.empty() && abroad.empty()) return;
  const auto what = [] { return "the copying of replicated experts"; };
  const Event ready = transport_.device().record(Stream::compute);
  transport_.wait_until([&] { return transport_.device().reached(ready); }, what);
  to_replicas ? carrier_->start(at_home, abroad) : carrier_->start(abroad, at_home);
  transport_.wait_until([&] { return carrier_->advance(); }, what);
}

}  // namespace synclab::moe
