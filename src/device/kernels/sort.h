// A stable counting sort in three launches, and two small helpers for tables of integers.
#pragma once

#include "device/kernels/body.h"

namespace synclab::kernels {

// The items are cut into stretches, each of which one team counts through in order.
struct Sorting {
  const int32_t* keys = nullptr;  // [size]: below `kinds`, or kNone for an item that is left out
  int32_t* places = nullptr;      // out [size]: each item's place in the sorted order, or kNone
  int32_t* order = nullptr;       // out, if wanted: the item in each place
  int32_t* starts = nullptr;      // out [kinds + 1]: the first place of each key
  int32_t* tallies = nullptr;     // scratch [stretches(), kinds]
  int64_t size = 0;
  int64_t kinds = 0;

  // No shorter than a row of tallies, so that there are about as many of those as items at most.
  SYNCLAB_ANYWHERE int64_t stretch() const { return kinds > 256 ? kinds : 256; }
  SYNCLAB_ANYWHERE int64_t stretches() const { return blocks(size, stretch()); }
};

// Numbers each item among those of its key and stretch.
struct TallyKeys {
  static constexpr bool kIsBookkeeping = true;

  Sorting s;

  SYNCLAB_ANYWHERE int64_t items() const { return s.stretches(); }

  template <class Team>
  SYNCLAB_BODY void operator()(Team team, int64_t stretch) const {
    int32_t* tally = s.tallies + stretch * s.kinds;
    const int64_t first = stretch * s.stretch();
    const int64_t last = first + block_size(s.size, stretch, s.stretch());
    team.for_indices(s.kinds, [&](int64_t key) { tally[key] = 0; });
    team.once([&] {
      for (int64_t i = first; i < last; ++i)
        s.places[i] = s.keys[i] == kNone ? kNone : tally[s.keys[i]]++;
    });
  }
};

// Each tally becomes the sum of its key's earlier ones.
struct SumTallies {
  static constexpr bool kIsBookkeeping = true;

  Sorting s;

  SYNCLAB_ANYWHERE static int64_t items() { return 1; }

  template <class Team>
  SYNCLAB_BODY void operator()(Team team, int64_t /*item*/) const {
    const int64_t end = s.stretches() * s.kinds;
    team.for_indices(s.kinds, [&](int64_t key) {
      int32_t earlier = 0;
      for (int64_t at = key; at < end; at += s.kinds) {
        const int32_t here = s.tallies[at];
        s.tallies[at] = earlier;
        earlier += here;
      }
      s.starts[key + 1] = earlier;
    });
    team.once([&] {
      s.starts[0] = 0;
      for (int64_t key = 0; key < s.kinds; ++key) s.starts[key + 1] += s.starts[key];
    });
  }
};

struct PlaceKeys {
  static constexpr bool kIsBookkeeping = true;

  Sorting s;

  SYNCLAB_ANYWHERE int64_t items() const { return s.stretches(); }

  template <class Team>
  SYNCLAB_BODY void operator()(Team team, int64_t stretch) const {
    const int32_t* tally = s.tallies + stretch * s.kinds;
    const int64_t first = stretch * s.stretch();
    team.for_indices(block_size(s.size, stretch, s.stretch()), [&](int64_t offset) {
      const int64_t i = first + offset;
      const int32_t key = s.keys[i];
      if (key == kNone) return;
      s.places[i] += s.starts[key] + tally[key];
      if (s.order != nullptr) s.order[s.places[i]] = static_cast<int32_t>(i);
    });
  }
};

// Fills an array with kNone.
struct ClearIndices {
  static constexpr bool kIsBookkeeping = true;

  int32_t* indices = nullptr;
  int64_t count = 0;

  SYNCLAB_ANYWHERE int64_t items() const { return blocks(count); }

  template <class Team>
  SYNCLAB_BODY void operator()(Team team, int64_t block) const {
    for_block(team, count, block, [&](int64_t i) { indices[i] = kNone; });
  }
};

// Undoes a sort for values in its order: to[i] = from[places[i]], or 0 for an item left out.
struct Unsort {
  static constexpr bool kIsBookkeeping = true;

  const float* from = nullptr;
  const int32_t* places = nullptr;
  float* to = nullptr;
  int64_t count = 0;

  SYNCLAB_ANYWHERE int64_t items() const { return blocks(count); }

  template <class Team>
  SYNCLAB_BODY void operator()(Team team, int64_t block) const {
    for_block(team, count, block,
              [&](int64_t i) { to[i] = places[i] == kNone ? 0 : from[places[i]]; });
  }
};

}  // namespace synclab::kernels
