// What a fuzz target is written against. fuzz.mk tells how to add one.
#pragma once

#include <filesystem>
#include <functional>
#include <string_view>

namespace synclab::testing {

// Each target defines this. The file holds one input.
void fuzz(const std::filesystem::path& file);

// A reader may succeed, or refuse in one line. Anything else is a finding.
void read_or_refuse(const std::function<void()>& read);

void require(bool holds, std::string_view what);

}  // namespace synclab::testing
