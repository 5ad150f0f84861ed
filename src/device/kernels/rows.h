// Moves rows between arrays along a table of links. SpreadRows and GatherRows are each other's
// transpose, so one table serves a token's way to its experts and its way back.
#pragma once

#include <type_traits>

#include "device/kernels/wire.h"

namespace synclab::kernels {

// From a row of one array to a row of one of several others.
struct RowLink {
  int32_t array;
  int32_t row;
  float weight;
};

// A launch takes only so many arrays, and passes over the links to the others.
struct RowLinks {
  const int32_t* first = nullptr;  // [rows + 1]: where each row's links begin
  const RowLink* links = nullptr;
  int64_t rows = 0;
  int64_t width = 0;
  int64_t first_array = 0;
  int64_t followed = 0;  // the links to this launch's arrays, for a device that only takes time
};

// In 64 bits: row 524,288 of width 4,096 begins at 2^31.
SYNCLAB_ANYWHERE int64_t row_offset(int32_t row, int64_t width) { return int64_t{row} * width; }

template <class Format>
SYNCLAB_BODY float as_float(Format value) {
  if constexpr (std::is_same_v<Format, float>) {
    return value;
  } else {
    return value.decode();
  }
}

template <class Format>
SYNCLAB_BODY Format from_float(float value) {
  if constexpr (std::is_same_v<Format, float>) {
    return value;
  } else {
    return Format::encode(value);
  }
}

// Each linked row = weight from[row]. A row is read from memory once, however many links it has.
template <class From, class To>
struct SpreadRows {
  const From* from = nullptr;
  Arrays<To> to;
  RowLinks map;
  bool past_caches = false;  // for results that would not stay in them anyway

  SYNCLAB_ANYWHERE int64_t items() const { return map.rows; }

  template <class Team>
  SYNCLAB_BODY void operator()(Team team, int64_t row) const {
    const From* in = from + row * map.width;
    for (int32_t i = map.first[row]; i < map.first[row + 1]; ++i) {
      const RowLink link = map.links[i];
      const int64_t array = link.array - map.first_array;
      if (array < 0 || array >= to.size) continue;
      To* out = to.at[array] + row_offset(link.row, map.width);
      const auto values = [=](auto at) {
        return at.load(in).each([=](From x) { return from_float<To>(as_float(x) * link.weight); });
      };
      if (past_caches && reinterpret_cast<uintptr_t>(out) % sizeof(Eight<To>) == 0) {
        team.for_eights(map.width, [=](auto at) { at.stream(out, values(at)); });
      } else {
        team.for_eights(map.width, [=](auto at) { at.store(out, values(at)); });
      }
    }
  }
};

// to[row] = the sum of its linked rows, in the order of the links; zero where it has none. The
// sum is made in fp32 and rounded once. The links' weights are not used.
template <class From, class To>
struct GatherRows {
  Arrays<const From> from;
  To* to = nullptr;
  RowLinks map;
  bool accumulate = false;

  SYNCLAB_ANYWHERE int64_t items() const { return map.rows; }

  template <class Team>
  SYNCLAB_BODY void operator()(Team team, int64_t row) const {
    const int64_t width = map.width;
    const RowLink* first = map.links + map.first[row];
    const RowLink* last = map.links + map.first[row + 1];
    To* out = to + row * width;
    team.for_eights(width, [&](auto at) {
      Eight<float> sum{};
      if (accumulate) sum = at.load(out).each([](To x) { return as_float(x); });
      for (const RowLink* link = first; link != last; ++link) {
        const auto array = static_cast<uint64_t>(link->array - map.first_array);
        if (array >= static_cast<uint64_t>(from.size)) continue;
        const Eight<From> terms = at.load(from.at[array] + row_offset(link->row, width));
        for (int i = 0; i < 8; ++i) sum.at[i] += as_float(terms.at[i]);
      }
      at.store(out, sum.each([](float x) { return from_float<To>(x); }));
    });
  }
};

// The backward pass of y[row] = weights[row] x[row]: d_weights[row] = dy[row] . x[row], and dy
// becomes dx.
struct WeighRowsBackward {
  const float* x = nullptr;
  const float* weights = nullptr;
  float* dy = nullptr;
  float* d_weights = nullptr;  // out [rows]
  int64_t rows = 0;
  int64_t width = 0;

  SYNCLAB_ANYWHERE int64_t items() const { return rows; }

  template <class Team>
  SYNCLAB_BODY void operator()(Team team, int64_t row) const {
    float* d = dy + row * width;
    const float weight = weights[row];
    const float dot = team.sum(width, [&](auto at) {
      const auto slope = at.load(d);
      at.store(d, slope * weight);
      return slope * at.load(x + row * width);
    });
    team.once([&] { d_weights[row] = dot; });
  }
};

}  // namespace synclab::kernels
