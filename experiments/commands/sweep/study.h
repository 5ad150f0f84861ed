// A study file, and the points that it stands for. docs/studies.md describes the file.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "experiments/cli/options.h"
#include "io/ini.h"

namespace synclab::sweep {

inline constexpr size_t kMostPoints = 10'000;
inline constexpr size_t kMostRuns = 100'000;

struct Value {
  std::string text;
  std::string place;  // where it was written
};

// One combination of the study's values.
struct Point {
  std::string name;  // of its case, or ""
  std::map<std::string, Value> values;

  // The keys that hold several values, in the file's order, with this point's as they are written.
  std::vector<std::pair<std::string, std::string>> axes;

  std::string text(const std::string& key, const std::string& fallback = "") const {
    const auto found = values.find(key);
    return found == values.end() ? fallback : found->second.text;
  }
  std::string command() const { return text("command", "train"); }
  std::string launcher() const { return text("launcher", "mpirun"); }

  // "ring workers=4 network=1gbit"
  std::string label() const;
};

struct Study {
  std::filesystem::path path;
  std::string question;
  int64_t repeats = 1;
  double time_limit_s = 0;  // of one run; 0 for none
  std::vector<IniEntry> slurm;

  // The cases of one combination of the other axes lie together.
  std::vector<Point> points;
};

// `sweep` holds the options of that command, which win over the file.
Study read_study(const std::filesystem::path& path, Options& sweep);

}  // namespace synclab::sweep
