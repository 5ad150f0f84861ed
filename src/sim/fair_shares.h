// The max-min fair rates of flows that come and go: no flow can gain but at the cost of one that is
// no faster. So each flow has a bottleneck, a full link on which no other flow is faster. A flow of
// weight w counts as w flows on one route. A flow may load some of its links more than others.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "network/path.h"

namespace synclab {

class FairShares {
 public:
  // By hop: what one byte of a flow takes of that link, in 1/kWhole of a byte.
  static constexpr int64_t kWhole = 1 << 12;
  using Loads = std::array<int64_t, Path::kMostLinks>;
  static constexpr Loads kEven{kWhole, kWhole, kWhole, kWhole, kWhole, kWhole};

  explicit FairShares(std::span<const double> link_bytes_per_s);

  // The caller numbers the flows; small numbers save memory. A route has at least one link.
  void add(int flow, const Path& route, int weight = 1, const Loads& loads = kEven);
  void remove(int flow);
  void reweigh(int flow, int weight, const Loads& loads = kEven);

  // Brings the rates up to date, and returns the flows whose rates may have changed.
  std::span<const int> solve();

  double bytes_per_s(int flow) const { return shares_[flow].bytes_per_s * shares_[flow].weight; }
  const Loads& loads(int flow) const { return shares_[flow].is_even ? kEven : loads_[flow]; }

 private:
  enum class State : uint8_t {
    kept,     // has the rate of before, and its bottleneck is untouched
    rising,   // has no rate yet
    settled,  // has its new rate
  };

  struct Share {
    double bytes_per_s = 0;  // for each unit of weight
    int weight = 1;
    int bottleneck = -1;
    State state = State::kept;
    bool is_even = true;
  };

  struct Pipe {
    double capacity = 0;  // its rate, times kWhole
    std::vector<int> flows;
    int64_t weight = 0;  // of its flows, times their loads
    int64_t rising = 0;  // of those that have no rate yet
    bool is_touched = false;
    bool is_stale = false;  // its level may be below its place in `levels_`
  };

  int64_t weight_on(int link, int flow) const;
  void touch(int link);
  void release(int flow);
  void spread();
  double level_of(int link) const;
  void fill(int link, double level);
  void push(double level, int link);

  std::vector<Share> shares_;  // by flow
  std::vector<Path> routes_;
  std::vector<Loads> loads_;
  std::vector<Pipe> pipes_;  // by link

  std::vector<int> touched_;  // links
  size_t spread_ = 0;         // how many of those have released their flows
  std::vector<int> stale_;
  std::vector<std::pair<double, int>> levels_;  // a heap of the rates at which links would be full
  std::vector<int> changed_;                    // flows
};

}  // namespace synclab
