// How far workers may run ahead of each other: when a server updates, and when it may answer.
//
// A chunk's *version* is the number of updates that it has had. A gradient's *staleness* is the
// version that it is applied to, less the version that it was computed from.
#pragma once

#include <cstdint>

namespace synclab::ps {

struct Consistency {
  enum class Kind {
    bsp,    // an update sums a step's pushes, and everybody waits for it
    ssp,    // likewise, but a worker may begin up to `staleness` steps before it (Ho and others,
            // 2013; the bounded delay of Li and others, 2014)
    async,  // each push is an update, and nobody waits (Dean and others, 2012)
  };

  Kind kind = Kind::bsp;
  int64_t staleness = 0;

  bool is_async() const { return kind == Kind::async; }
  int pushes_per_update(int workers) const { return is_async() ? 1 : workers; }

  int updates_per_step(int workers) const { return workers / pushes_per_update(workers); }

  // Whether a worker that has pushed `step` may have this version for its next. That step's
  // gradient will be applied to version step + 1.
  bool may_answer(int64_t step, int64_t version) const {
    return is_async() || step + 1 - version <= staleness;
  }
};

}  // namespace synclab::ps
