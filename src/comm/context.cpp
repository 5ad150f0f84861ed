#include "comm/context.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/text.h"
#include "core/units.h"

namespace synclab {

namespace {

// Each claim is its subject and its value, both ended by a zero.
std::string pack(const std::vector<Claim>& claims) {
  std::string packed;
  for (const auto& [subject, value] : claims) packed += subject + '\0' + printable(value) + '\0';
  return packed;
}

std::string_view value_in(std::string_view packed, const std::string& subject) {
  const auto words = split(packed, '\0');
  for (size_t i = 0; i + 1 < words.size(); i += 2) {
    if (words[i] == subject) return words[i + 1].empty() ? "none" : words[i + 1];
  }
  return "none";
}

void refuse_camps(const Gathered& all, const std::string& subject) {
  std::vector<std::pair<std::string_view, std::vector<int>>> camps;
  for (int rank = 0; rank < std::ssize(all); ++rank) {
    const std::string_view value = value_in(all[rank], subject);
    auto camp = std::ranges::find(camps, value, [](const auto& c) { return c.first; });
    if (camp == camps.end()) camp = camps.insert(camp, {value, {}});
    camp->second.push_back(rank);
  }
  if (camps.size() == 1) return;

  constexpr size_t kMostShown = 4;
  std::vector<std::string> sides;
  for (const auto& [theirs, ranks] : camps) {
    if (sides.size() == kMostShown) break;
    sides.push_back(
        fmt::format("{} {} {}", name_ranks(ranks), ranks.size() == 1 ? "has" : "have", theirs));
  }
  refuse("ranks disagree on {}: {}{}; start all ranks with the same options and files", subject,
         join(sides, ", "), camps.size() > kMostShown ? ", ..." : "");
}

}  // namespace

std::string Context::place(std::string_view what) const {
  return step() == kNoStep ? std::string(what) : fmt::format("step {}, {}", step(), what);
}

void Context::time_out(std::string_view what, std::span<const int> peers) {
  on_time_out(place(what), peers);
  std::string awaited = peers.empty() ? "the other ranks" : name_ranks(peers);
  if (peers.size() == 1 && peers[0] == rank()) awaited = "its device";
  fail("no progress for {} in {}: rank {} waits for {}; if that is only slow, raise --timeout",
       format_time(timeout_s()), place(what), rank(), awaited);
}

void require_agreement(Context& context, const std::vector<Claim>& claims) {
  const Gathered all = context.all_gather(pack(claims), "comparing the ranks' set-ups");
  const auto odd = std::ranges::adjacent_find(all, std::not_equal_to());
  if (odd == all.end()) return;
  for (const std::string& packed : {odd[0], odd[1]}) {
    const auto words = split(packed, '\0');
    for (size_t i = 0; i + 1 < words.size(); i += 2) refuse_camps(all, std::string(words[i]));
  }
}

}  // namespace synclab
