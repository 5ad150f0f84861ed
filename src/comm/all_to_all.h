// Something that takes a different buffer from each member of a group to each of some others: the
// transport, or a library's own collective.
#pragma once

#include <memory>
#include <span>

#include "comm/group.h"
#include "comm/transport.h"

namespace synclab {

struct PeerBuffer {
  int member = 0;  // at the other end
  Buffer data;

  // Of one that comes in: it may be shorter, and its count then shrinks. No library allows this.
  bool is_at_most = false;
};

class AllToAll : public Interface {
 public:
  // One operation at a time, on data that the device has finished writing. All members start the
  // same operations in the same order, and each lists a member once at most, in rising order.
  // The lists stay in place until it is done.
  virtual void start(std::span<const PeerBuffer> out, std::span<PeerBuffer> in) = 0;

  // Moves the operation on. True once it is done, and when there is none.
  virtual bool advance() = 0;
};

// In round r a member sends to the one r places after it and hears from the one r places before
// it. Without `in_rounds`, all rounds start at once. Only host memory can go to a member itself.
std::unique_ptr<AllToAll> make_all_to_all(Transport& transport, const Group& group, Tag tag,
                                          bool in_rounds = false);

}  // namespace synclab
