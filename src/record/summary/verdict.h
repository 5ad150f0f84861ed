// What bounds a run, from its recorded figures, and the option that is most likely to help.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "record/records.h"

namespace synclab {

class Hdf5File;

// Who arrives last, over the steps or iterations of a run.
class Arrivals {
 public:
  // `spread_s` is from the first arrival to the last.
  void add(int64_t last_rank, double spread_s);

  double median_spread_s() const { return median(spreads_s_); }

  // A rank is late if it came last three times out of four, and by more than noise: more than the
  // clocks' error, than ranks differ in leaving a barrier, and than a tenth of `time_s`.
  std::optional<int64_t> late_rank(double time_s, double clock_error_s) const;

 private:
  std::vector<double> spreads_s_;
  std::map<int64_t, size_t> times_last_;
};

// The link that needs longest for its bytes.
struct Bottleneck {
  LinkRecord link;
  int64_t equals = 0;  // links that are within 2% of it, itself included
  int64_t of_its_kind = 0;
  int64_t faster = 0;  // links of its kind with a higher rate

  // Of an uplink to a spine: how many its leaf has, and what they carry together.
  int64_t spines = 0;
  double leaf_bytes = 0;

  double needs_s() const { return link.bytes / link.bytes_per_s; }
  double over_its_leaf() const { return link.bytes * static_cast<double>(spines) / leaf_bytes; }
  bool is_slower() const { return faster > 0 && 2 * faster >= of_its_kind; }
  bool stands_out() const { return 2 * equals <= of_its_kind; }
  int64_t links_of_its_kind() const { return of_its_kind / 2; }  // each has two directions
};

// By row of a benchmark; training has row 0. With `only_slower`, among the links that are slower
// than most of their kind.
std::map<int64_t, Bottleneck> find_bottlenecks(const Hdf5File& file, bool only_slower = false);

// Of a typical step or iteration.
struct Evidence {
  std::string sync;
  bool training = false;
  bool shares_cores = false;
  double time_s = 0;
  double exposed_s = 0;
  double transfer_s = 0;
  double spread_s = 0;
  std::optional<int64_t> late_rank;
  std::optional<Bottleneck> bottleneck;
  bool whole_tensors = false;
  double bubble_s = 0;
  int64_t tp_size = 1;
  std::optional<Bottleneck> slower_link{};

  // 2 if the directions of a link take turns: servers that clip answer only at the end, and a rank
  // that forwards tokens sends them only once it has them.
  int passes = 1;

  // What the run does already, or cannot do, is not advised.
  bool chooses = false;  // `sync` is the choice of auto
  bool colocated = false;
  bool sums_in_nodes = false;
  bool could_use_zero = false;
  bool tp_stays_in_nodes = false;
  int ranks_per_node = 1;  // that have the same gradients
  int ports_per_node = 1;  // that a flow cannot share

  bool late_by_its_share = false;  // of the batch

  bool sums_in_sites = false;
  bool has_site_window = false;
  bool has_one_bucket = false;
};

struct Verdict {
  std::string bound;  // compute, port, uplink, site, pcie, inside, latency, late-rank, stragglers,
                      // cores, bubble or unknown
  std::string reason;
  std::string advice;
};

Verdict judge(const Evidence& evidence);

}  // namespace synclab
