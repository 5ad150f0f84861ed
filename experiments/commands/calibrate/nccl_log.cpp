#include "experiments/commands/calibrate/nccl_log.h"

#include <map>
#include <set>

#include "core/statistics.h"
#include "experiments/launch/process.h"
#include "io/json.h"
#include "io/output_file.h"
#include "io/temporary_folder.h"
#include "io/text_file.h"

// The reader is in Python, since the package must read logs where nothing is compiled.
asm(R"(
  .pushsection .rodata
synclab_log_reader:
  .incbin "results/synclab/logs/tables.py"
  .byte 0
  .popsection
)");
extern "C" [[gnu::visibility("hidden")]] const char synclab_log_reader[];  // NOLINT(*-c-arrays)

namespace synclab {
namespace {

std::vector<JsonValue> series_in(std::string_view text, const std::string& name) {
  const std::string python = find_program("python3");
  if (python.empty()) refuse("reading {} needs python3, which is not on the PATH; load it", name);
  const TemporaryFolder folder;
  const std::filesystem::path copy = folder.path() / "log";
  write_file(copy, text);
  const Finished reader = run_captured({python, "-I", "-S", "-c", synclab_log_reader, copy});
  if (!reader.succeeded) {
    fail("{} could not read {}: {}; it must be Python 3.7 or later", python, name,
         printable(split(trim(reader.output), '\n').back()));
  }
  const JsonValue answer = JsonValue::parse(reader.output, name);
  if (const auto refusal = answer.find("refusal"))
    refuse("{} {}", name, printable(refusal->text()));
  return answer.at("series").items();
}

int count_of(const JsonValue& series, const char* key) {
  return static_cast<int>(series.at(key).integer(0, INT32_MAX));
}

bool is_all_reduce(const JsonValue& series) {
  return series.at("tool").text() == "nccl-tests" && series.at("collective").text() == "all-reduce";
}

void require_alike(const JsonValue& series, const JsonValue& first, const std::string& name) {
  const std::string place = fmt::format("{} line {}", name, count_of(series, "line"));
  if (count_of(series, "nodes") == 0 || count_of(series, "ranks") < 2) {
    refuse(
        "{}: this run does not list two or more ranks from 0 up, or its busbw is not that of an "
        "all-reduce on them; keep all of its '# Rank' lines",
        place);
  }
  for (const char* key : {"ranks", "nodes", "groups"}) {
    if (count_of(series, key) == count_of(first, key)) continue;
    refuse("{}: a run on other {} begins here; keep the runs of one size in a file", place, key);
  }
  if (count_of(series, "line") != count_of(first, "line") &&
      (series.at("is_guessed").boolean() || first.at("is_guessed").boolean()))
    refuse("{}: nothing tells an all-reduce from a sendrecv in this log; keep one table", place);
}

}  // namespace

NcclLog parse_nccl_log(std::string_view text, std::string_view file_name) {
  const std::string name = in_quotes(file_name);
  const std::vector<JsonValue> all = series_in(text, name);
  auto first = std::ranges::find_if(all, [](const JsonValue& series) {
    return is_all_reduce(series) && series.at("variant").text() == "float sum";
  });
  if (first == all.end()) first = std::ranges::find_if(all, is_all_reduce);
  if (first == all.end()) {
    refuse("{} holds no timings of nccl-tests' all-reduce; give the output of all_reduce_perf",
           name);
  }

  std::map<int64_t, std::vector<double>> times_s;
  std::set<std::string> others;
  for (const JsonValue& series : all) {
    const std::string variant = series.at("variant").text();
    if (!is_all_reduce(series) || variant != first->at("variant").text()) {
      others.insert(printable(trim(series.at("benchmark").text() + " " + variant)));
      continue;
    }
    require_alike(series, *first, name);
    const std::vector<JsonValue> sizes = series.at("sizes").items();
    for (size_t i = 0; const JsonValue& time_s : series.at("times_s").items())
      times_s[sizes[i++].integer(1, int64_t{1} << 53)].push_back(time_s.number());
  }

  NcclLog log{count_of(*first, "ranks"), count_of(*first, "nodes")};
  log.gpu = first->at("gpu").text();
  for (const auto& [bytes, repeats] : times_s) log.timings.push_back({bytes, median(repeats)});
  if (first->at("is_guessed").boolean())
    log.notes.emplace_back("the log does not name its collective, and is taken for an all-reduce");
  if (!others.empty())
    log.notes.push_back("left out: " + join(std::vector(others.begin(), others.end()), "; "));
  if (const int groups = count_of(*first, "groups"); groups > 1) {
    log.notes.push_back(fmt::format("the log has {} groups of {} ranks, and this is the fit of one",
                                    groups, log.ranks));
  }
  if (const int sharing = count_of(*first, "groups_a_node"); sharing > 1) {
    log.notes.push_back(fmt::format(
        "{0} groups ran at once on each node, so a node carried {0} times this rate", sharing));
  }
  return log;
}

NcclLog read_nccl_log(const std::filesystem::path& path) {
  return parse_nccl_log(TextFile(path, "nccl-tests log", 256 << 20).text(), path.string());
}

}  // namespace synclab
