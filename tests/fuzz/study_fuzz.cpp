// A file as a config and as a study, with its lists, ranges and launcher arguments.
#include "experiments/commands/sweep/shell_words.h"
#include "experiments/commands/sweep/study.h"
#include "tests/fuzz/fuzz.h"

namespace synclab::testing {

void fuzz(const std::filesystem::path& file) {
  read_or_refuse([&] {
    static const Options plain("bench", {});
    Options options = plain;
    options.read_config(file);
    options.integer("iterations", 1, 1000);
    options.time("jitter");
    options.size("min-bytes", 0);
    options.flag("overwrite");
    options.choice("wire");
  });
  read_or_refuse([&] {
    static Options options("sweep", {});
    const sweep::Study study = sweep::read_study(file, options);
    require(!study.points.empty() && study.points.size() <= sweep::kMostPoints,
            "a study has points, within the limit");
    const auto words = sweep::split_words(study.points.back().text("launcher-args"));
    const std::string line = sweep::shell_line(words);
    require(line.find('\\') != std::string::npos || sweep::split_words(line) == words,
            "quoted words split as they were");
  });
}

}  // namespace synclab::testing
