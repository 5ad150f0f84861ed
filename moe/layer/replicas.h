// Further copies of hot experts. An expert's parameters live at its *home*, the rank of its first
// slot. A rank with a replica borrows the weights before each forward pass and hands back its
// gradient after backward, so the optimiser and the gradient sync see every expert once.
#pragma once

#include <memory>
#include <vector>

#include "comm/all_to_all.h"
#include "moe/setup.h"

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

  static int64_t bytes(const Setup& setup, int member);

  const Loans& loans(int layer) const { return loans_[layer]; }

  // Each of one expert's size. At its home, the weights that go out and the gradients that come
  // back take turns with the same memory.
  Buffer lent_weights(int64_t loan) const { return of_loan(lent_.as_type(weights_.type), loan); }
  Buffer returned_gradient(int64_t loan) const { return of_loan(lent_, loan); }
  Buffer weights(int layer, int64_t loan) const {
    return of_loan(weights_, layer * most_borrowed_ + loan);
  }
  Buffer gradient(int64_t loan) const { return of_loan(gradients_, loan); }

  // These wait for the compute stream, and then for the messages.
  void lend_weights(int layer) { move(layer, true); }
  void return_gradients(int layer) { move(layer, false); }

 private:
  Buffer of_loan(const Buffer& array, int64_t loan) const {
    return array.slice({loan * size_, size_});
  }
  void move(int layer, bool to_replicas);

  Transport& transport_;
  int64_t size_;
  std::vector<Loans> loans_;  // by layer with experts
  int64_t most_borrowed_ = 0;
  Buffer lent_;
  Buffer weights_;  // that it borrows, layer by layer
  Buffer gradients_;
  std::unique_ptr<AllToAll> carrier_;
};

}  // namespace synclab::moe
