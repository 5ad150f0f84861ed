// A file as a part of a checkpoint.
#include "tests/fuzz/fuzz.h"
#include "train/checkpoint/checkpoint_part.h"

namespace synclab::testing {

void fuzz(const std::filesystem::path& file) {
  read_or_refuse([&] {
    PartReader reader(file);
    const PartHeader header = reader.read_header();
    int64_t floats = 0;
    for (const Extent& extent : header.extents) {
      require(extent.range.begin >= 0 && extent.range.count >= 0, "extents are not negative");
      floats += extent.range.count;
    }
    require(reader.floats_offset() + 4 * floats + 8 == reader.file().bytes(),
            "the extents fill the file");
    reader.verify();
  });
}

}  // namespace synclab::testing
