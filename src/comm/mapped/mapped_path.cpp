#include "comm/mapped/mapped_path.h"

#include <algorithm>
#include <stdexcept>

#include "core/error.h"
#include "core/units.h"

namespace synclab {
namespace {

Place place_of(const Buffer& buffer) {
  if (buffer.arena == kNoArena) throw std::logic_error("payload must lie in a transport's arena");
  return {buffer.offset_bytes, buffer.arena};
}

}  // namespace

MappedPath::MappedPath(Context& context, Fabric& fabric, Device& device,
                       const std::vector<int>& candidates)
    : context_(context),
      fabric_(fabric),
      arenas_(context, fabric, device),
      index_of_(context.size(), -1) {
  // A rank holds the rings that it reads, one for each candidate, in the candidates' order.
  const Region rings =
      fabric.allocate(std::ssize(candidates) * static_cast<int64_t>(sizeof(NoteRing)), candidates);
  const Arena trial = arenas_.allocate(0, ElementType::byte, candidates);
  std::string visible;
  for (size_t i = 0; i < candidates.size(); ++i) {
    visible +=
        rings.of_neighbours[i] != nullptr && trial.of_neighbours[i].base != nullptr ? 'y' : 'n';
  }
  const auto all_visible = context.all_gather(visible, "mapping the neighbours' memory");
  const std::string everyone(context.size() - 1, 'y');
  complete_ = std::ranges::count(all_visible, everyone) == context.size();

  const auto below_me = std::ranges::lower_bound(candidates, context.rank()) - candidates.begin();
  for (int i = 0; i < std::ssize(candidates); ++i) {
    const int peer = candidates[i];
    const auto me_to_peer = peer < context.rank() ? below_me - 1 : below_me;
    if (visible[i] != 'y' || all_visible[peer][me_to_peer] != 'y') continue;
    index_of_[peer] = static_cast<int>(neighbours_.size());
    neighbours_.push_back(
        {peer, Mailbox(reinterpret_cast<NoteRing*>(rings.local) + i,
                       reinterpret_cast<NoteRing*>(rings.of_neighbours[i]) + me_to_peer)});
  }
  index_of_[context.rank()] = static_cast<int>(neighbours_.size());
  neighbours_.push_back({context.rank(), Mailbox(nullptr, nullptr)});

  // Or these would grow in the middle of a run, when a rank first gets ahead of its neighbour.
  constexpr size_t kUsualBacklog = 16;
  for (Neighbour& neighbour : std::span(neighbours_).first(neighbours_.size() - 1)) {
    neighbour.unexpected.reserve(kUsualBacklog);
    neighbour.expected.reserve(kUsualBacklog);
  }
}

Buffer MappedPath::allocate(int64_t count, ElementType type) {
  std::vector<int> ranks(neighbours_.size());
  std::ranges::transform(neighbours_, ranks.begin(), &Neighbour::rank);
  ranks.pop_back();
  Arena arena = arenas_.allocate(count, type, ranks);
  for (size_t i = 0; i < ranks.size(); ++i) {
    if (arena.of_neighbours[i].base == nullptr) {
      fail(
          "rank {} cannot map about {} of rank {}'s memory; raise the limits on shared memory "
          "(see `synclab doctor`) or pass --mapped off",
          context_.rank(), format_size(arena.mine.bytes()), ranks[i]);
    }
    neighbours_[i].arenas.push_back(arena.of_neighbours[i]);
  }
  arena.mine.arena = next_arena_++;
  neighbours_.back().arenas.push_back(arena.mine);
  return arena.mine;
}

void MappedPath::offer(Transfer& transfer, const std::optional<Buffer>& reply) {
  post(neighbours_[index_of_[transfer.peer]],
       {.kind = Note::Kind::offer,
        .tag = static_cast<int16_t>(transfer.tag),
        .bytes = transfer.data.bytes(),
        .data = transfer.peer == context_.rank() ? Place{} : place_of(transfer.data),
        .reply = reply ? place_of(*reply) : Place{},
        .ticket = &transfer});
}

void MappedPath::expect(Transfer& transfer) {
  Neighbour& neighbour = neighbours_[index_of_[transfer.peer]];
  const auto offer = std::ranges::find(neighbour.unexpected, transfer.tag, &Note::tag);
  if (offer == neighbour.unexpected.end()) {
    neighbour.expected.push_back(&transfer);
    return;
  }
  match(neighbour, *offer, transfer);
  neighbour.unexpected.erase(offer);
}

void MappedPath::release(const Transfer& transfer) {
  post(neighbours_[index_of_[transfer.peer]],
       {.kind = Note::Kind::done, .ticket = transfer.ticket});
}

bool MappedPath::progress() {
  bool active = false;
  for (Neighbour& neighbour : std::span(neighbours_).first(neighbours_.size() - 1)) {
    bool moved = neighbour.mailbox.flush();
    for (Note note; neighbour.mailbox.take(note); moved = true) deliver(neighbour, note);
    // Taking notes makes room, for which the neighbour's backlog may be waiting.
    if (moved) fabric_.wake(neighbour.rank);
    active = active || moved;
  }
  return active;
}

void MappedPath::post(Neighbour& neighbour, const Note& note) {
  if (&neighbour == &neighbours_.back()) {
    deliver(neighbour, note);
  } else {
    neighbour.mailbox.put(note);
  }
  fabric_.wake(neighbour.rank);
}

void MappedPath::deliver(Neighbour& neighbour, const Note& note) {
  if (note.kind == Note::Kind::offer) return accept(neighbour, note);
  Transfer& transfer = *static_cast<Transfer*>(note.ticket);
  transfer.complete(transfer.data.bytes());
}

void MappedPath::accept(Neighbour& neighbour, const Note& offer) {
  const auto transfer = std::ranges::find(neighbour.expected, offer.tag, &Transfer::tag);
  if (transfer == neighbour.expected.end()) {
    neighbour.unexpected.push_back(offer);
    return;
  }
  match(neighbour, offer, **transfer);
  neighbour.expected.erase(transfer);
}

void MappedPath::match(const Neighbour& neighbour, const Note& offer, Transfer& transfer) {
  const auto view = [&](const Place& place) {
    Buffer buffer = neighbour.arenas[place.arena];
    buffer.offset_bytes = place.offset_bytes;
    buffer.count = transfer.data.count;
    buffer.type = transfer.data.type;
    return buffer;
  };
  // This rank's own data need not lie in an arena.
  transfer.contribution =
      offer.data.arena < 0 ? static_cast<Transfer*>(offer.ticket)->data : view(offer.data);
  transfer.answer = offer.reply.arena < 0 ? std::nullopt : std::optional(view(offer.reply));
  transfer.ticket = offer.ticket;
  transfer.complete(offer.bytes);
}

}  // namespace synclab
