#include "train/checkpoint/checkpoint.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/text.h"

namespace synclab {

std::filesystem::path Checkpoint::part_path(const std::filesystem::path& folder, int64_t part) {
  return folder / fmt::format("part-{}.bin", part);
}

Checkpoint::Checkpoint(std::filesystem::path folder) : folder_(std::move(folder)) {
  for (int64_t part = 0; part == 0 || part < header_.parts; ++part) {
    PartReader reader(part_path(folder_, part));
    const PartHeader header = reader.read_header();
    if (part == 0) header_ = {header.step, header.parts, header.facts};
    if (header.step != header_.step || header.parts != header_.parts || header.facts != facts())
      refuse("{} is of another checkpoint", reader.file().name());
    int64_t offset = reader.floats_offset();
    for (const auto& [array, range] : header.extents) {
      places_[array].push_back({range, part, offset});
      offset += range.count * kFloatBytes;
    }
  }
  for (auto& [array, places] : places_)
    std::ranges::sort(places, {}, [](const Place& place) { return place.range.end(); });
}

bool Checkpoint::is_whole(int rank, int ranks) const {
  try {
    for (int64_t part = rank; part < header_.parts; part += ranks)
      PartReader(part_path(folder_, part)).verify();
    return true;
  } catch (const Error&) {
    return false;
  }
}

int64_t Checkpoint::copies() const {
  int64_t copies = 0;
  while (places_.contains(mean(copies))) ++copies;
  return copies;
}

void Checkpoint::read(int64_t array, int64_t first, std::span<float> values) {
  const std::vector<Place>& places = places_[array];
  while (!values.empty()) {
    const auto place = std::ranges::upper_bound(
        places, first, {}, [](const Place& candidate) { return candidate.range.end(); });
    if (place == places.end() || place->range.begin > first) {
      refuse(
          "the checkpoint {} lacks a part of this model's state; resume with the options that "
          "wrote it",
          in_quotes(folder_.string()));
    }
    if (std::exchange(open_part_, place->part) != place->part)
      open_.emplace(part_path(folder_, place->part));
    const int64_t count = std::min(std::ssize(values), place->range.end() - first);
    open_->file().read(place->offset + (first - place->range.begin) * kFloatBytes,
                       std::as_writable_bytes(values.first(count)));
    first += count;
    values = values.subspan(count);
  }
}

Weights Checkpoint::weights(int64_t array) {
  return [this, array](const Tensor& tensor, int64_t first, std::span<float> values) {
    read(array, tensor.origin + first, values);
  };
}

}  // namespace synclab
