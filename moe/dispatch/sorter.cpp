#include "moe/dispatch/sorter.h"

namespace synclab::moe {

const kernels::Sorting& Sorter::sort(Device& device, Stream stream, const int32_t* keys,
                                     int64_t size, int64_t kinds, bool with_order) {
  kernels::Sorting& s = sorting_ = {.keys = keys, .size = size, .kinds = kinds};
  const int64_t tallies = s.stretches() * kinds;
  const Buffer memory =
      memory_.take(device, kinds + 1 + tallies + (with_order ? 2 : 1) * size, ElementType::i32);
  s.starts = memory.integers();
  s.tallies = s.starts + kinds + 1;
  s.places = s.tallies + tallies;
  s.order = with_order ? s.places + size : nullptr;
  device.launch(stream, kernels::TallyKeys{s});
  device.launch(stream, kernels::SumTallies{s});
  device.launch(stream, kernels::PlaceKeys{s});

  const Buffer starts = memory.slice({0, kinds + 1});
  const Buffer on_host = pinned_.take_pinned(device, starts.bytes());
  device.copy(stream, starts, on_host);
  starts_ = on_host.integers();
  return s;
}

}  // namespace synclab::moe
