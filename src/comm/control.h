// Small blocking exchanges on the control channel, which is not counted as traffic.
#pragma once

#include "comm/group.h"
#include "comm/transport.h"

namespace synclab {

class Control {
 public:
  explicit Control(Transport& transport) : transport_(transport) {}

  void send(int peer, double value, const char* what);
  double receive(int peer, const char* what);

  // Returns once all members have called it.
  void barrier(const Group& group, const char* what);

  // The sum of the members' values, with the same bits on each.
  double sum(const Group& group, double value, const char* what) {
    sum(group, {&value, 1}, what);
    return value;
  }
  void sum(const Group& group, std::span<double> values, const char* what);

 private:
  void send(int peer, std::span<double> values, const char* what);
  void receive(int peer, std::span<double> values, const char* what);

  Transport& transport_;
  std::vector<double> theirs_;
  Request outgoing_;
  Request incoming_;
};

}  // namespace synclab
