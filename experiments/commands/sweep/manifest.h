// sweep.json: which runs a folder should hold, so that a reader can label them and miss none.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "experiments/commands/sweep/runs.h"

namespace synclab::sweep {

inline constexpr const char* kManifestName = "sweep.json";

std::string manifest_text(const Study& study, const std::vector<Run>& runs);

// The name of the study file that a folder's manifest came from, or "" if it has none.
std::string study_of_manifest(const std::filesystem::path& folder);

}  // namespace synclab::sweep
