// Summaries as JSON. The keys are a promise to scripts; a figure that is unknown is null.
#pragma once

#include <span>
#include <string>

#include "record/summary/summary.h"

namespace synclab {

std::string to_json(std::span<const Summary> runs);
std::string to_json(const Summary& run);

// The same with the run's options and environment: the root attribute `summary` of its file.
std::string to_stored_json(const Summary& run);

}  // namespace synclab
