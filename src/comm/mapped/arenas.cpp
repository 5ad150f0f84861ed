#include "comm/mapped/arenas.h"

#include <algorithm>

namespace synclab {
namespace {

constexpr int64_t kPageBytes = 4096;

// A reduction walks several arenas in step. Were they all to begin on a page, its loads and stores
// would fight over one cache set, which on AMD's Zen can cost a factor of four. So each begins at
// its own line of the page.
int64_t colour_bytes(int rank, int arena) {
  constexpr int64_t kLineBytes = 64;
  return (int64_t{rank} * 29 + int64_t{arena} * 13) * kLineBytes % kPageBytes;
}

}  // namespace

Arenas::Arenas(Context& context, Fabric& fabric, Device& device)
    : context_(context),
      fabric_(fabric),
      device_(device),
      kinds_(gather_values(context, device.memory_kind(), "start-up")) {}

// Both ways are collective, so in a job with both kinds every rank takes part in both.
Arena Arenas::allocate(int64_t count, ElementType type, std::span<const int> neighbours) {
  const MemoryKind kind = device_.memory_kind();
  const int64_t bytes = count * element_bytes(type);
  Arena arena;
  for (const MemoryKind turn : {MemoryKind::host, MemoryKind::device}) {
    if (std::ranges::find(kinds_, turn) == kinds_.end()) continue;
    const auto way =
        turn == MemoryKind::host ? &Arenas::allocate_on_host : &Arenas::allocate_on_device;
    if (turn == kind) {
      arena = (this->*way)(bytes, neighbours);
    } else {
      (this->*way)(0, {});
    }
  }
  for (size_t i = 0; i < neighbours.size(); ++i) {
    if (kinds_[neighbours[i]] != kind) arena.of_neighbours[i] = {};
  }
  arena.mine.count = count;
  arena.mine.type = type;
  ++allocated_;
  return arena;
}

// CUDA forbids freeing memory that another process still maps.
void Arenas::close() {
  mapped_.clear();
  context_.all_gather("", "unmapping memory", [this] { fabric_.progress(); });
  own_.clear();
}

Arena Arenas::allocate_on_host(int64_t bytes, std::span<const int> neighbours) {
  const Region region = fabric_.allocate(bytes + kPageBytes, neighbours);
  const auto start = [&](std::byte* base, int rank) {
    return Buffer{.base = base == nullptr ? nullptr : base + colour_bytes(rank, allocated_)};
  };
  Arena arena{start(region.local, context_.rank()), {}};
  for (size_t i = 0; i < neighbours.size(); ++i) {
    arena.of_neighbours.push_back(start(region.of_neighbours[i], neighbours[i]));
  }
  return arena;
}

Arena Arenas::allocate_on_device(int64_t bytes, std::span<const int> neighbours) {
  const Allocation& memory = own_.emplace_back(device_.allocate(bytes, ElementType::byte));
  const auto keys = context_.all_gather(neighbours.empty() ? "" : device_.share(memory),
                                        "sharing device memory", [this] { fabric_.progress(); });
  Arena arena{static_cast<const Buffer&>(memory), {}};
  for (const int peer : neighbours) {
    const Buffer& theirs = mapped_.emplace_back(device_.map(keys[peer]));
    arena.of_neighbours.push_back(theirs);
  }
  return arena;
}

}  // namespace synclab
