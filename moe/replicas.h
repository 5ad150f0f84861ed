// Further copies of hot experts. An expert's parameters live at its *home*, the rank of its first
// slot. A rank with a replica borrows the weights before each forward pass and hands back its
// gradient after backward, so the optimiser and the gradient sync see every expert once.
#pragma once

#include <memory>
#include <vector>

#include "moe/setup.h"
#include "transport/all_to_all.h"

namespace synclab::moe {

// One layer's loans, as one member sees them.
struct Loans {
  Loans(const Placement& placement, int me);

  struct Loan {
    int member;  // the other
    int slot;    // of the replica
  };

  // In the order in which they lie in memory.
  std::vector<Loan> lent;
  std::vector<Loan> borrowed;
};

class ReplicaRoom {
 public:
  // Collective. A rank that is no worker has an empty group.
  ReplicaRoom(Transport& transport, const Setup& setup, const Group& group);

  static int64_t floats(const Setup& setup, int member);

  const Loans& loans(int layer) const { return loans_[layer]; }

  // Each of one expert's size. A home puts weights into lent(), and finds gradients there.
  Buffer lent(int64_t loan) const { return lent_.slice({loan * size_, size_}); }
  Buffer weights(int layer, int64_t loan) const {
    return borrowed_.slice({((layer + 1) * most_borrowed_ + loan) * size_, size_});
  }
  Buffer gradient(int64_t loan) const { return borrowed_.slice({loan * size_, size_}); }

  // These wait for the compute stream, and then for the messages.
  void lend_weights(int layer) { move(layer, true); }
  void return_gradients(int layer) { move(layer, false); }

 private:
  void move(int layer, bool to_replicas);

  Transport& transport_;
  int64_t size_;
  std::vector<Loans> loans_;  // by layer with experts
  int64_t most_borrowed_ = 0;
  Buffer lent_;
  Buffer borrowed_;  // the gradients, and then each layer's weights
  std::unique_ptr<AllToAll> carrier_;
};

}  // namespace synclab::moe
