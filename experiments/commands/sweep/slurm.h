// A batch script that runs a whole sweep in one allocation, so that every point has the same nodes.
#pragma once

#include <filesystem>
#include <string>

#include "experiments/commands/sweep/study.h"
#include "experiments/launch/process.h"

namespace synclab::sweep {

// `command` is the sweep, and `tasks` the most ranks that a point starts. Refuses to replace a
// file that it did not write.
void write_slurm_script(const std::filesystem::path& path, const Study& study, int tasks,
                        const Words& command);

}  // namespace synclab::sweep
