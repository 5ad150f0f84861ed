// Writes a file so that a reader, or a full disk, finds all of the old one or all of the new.
#pragma once

#include <filesystem>
#include <functional>
#include <iosfwd>
#include <string_view>

namespace synclab {

// Refuses, before the work, an --out that cannot be written, or that exists and may not be
// replaced. Makes its folder.
void prepare_output(const std::filesystem::path& path, bool overwrite);

// Missing folders are made.
void write_file(const std::filesystem::path& path, std::string_view text);
void write_file(const std::filesystem::path& path, const std::function<void(std::ostream&)>& write);

// Removes what write_file() left in a folder when it was killed. Nobody else may be writing there.
void remove_drafts(const std::filesystem::path& folder);

}  // namespace synclab
