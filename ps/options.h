// Everything that can be chosen about a parameter server.
#pragma once

#include "ps/consistency.h"
#include "ps/placement.h"

namespace synclab::ps {

struct Options {
  Placement placement;
  Consistency consistency;
  bool whole_tensors = false;  // a tensor lies on one shard
  bool node_reduce = false;
  bool stagger = false;
  bool priority = false;
};

}  // namespace synclab::ps
