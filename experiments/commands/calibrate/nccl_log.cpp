#include "experiments/commands/calibrate/nccl_log.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <map>
#include <optional>
#include <set>

#include "core/error.h"
#include "core/statistics.h"
#include "core/text.h"
#include "io/text_file.h"

namespace synclab {
namespace {

using Words = std::vector<std::string_view>;

// Without a terminal's colour codes, and with plain blanks.
std::string plain(std::string_view line) {
  std::string text;
  for (size_t at = 0; at < line.size(); ++at) {
    if (line[at] == '\x1b') {
      at = std::min(line.find_first_of("mK", at), line.size());
    } else if (line.substr(at).starts_with("\xc2\xa0")) {
      text += ' ';
      ++at;
    } else {
      text += line[at] == '\t' ? ' ' : line[at];
    }
  }
  return lower(text);
}

Words words_of(std::string_view line) {
  Words words = split(line, ' ');
  std::erase(words, "");
  return words;
}

template <class Number>
std::optional<Number> number_at(const Words& words, size_t index) {
  if (index >= words.size()) return std::nullopt;
  const std::string_view word = words[index];
  Number number = 0;
  const auto [rest, error] = std::from_chars(word.data(), word.data() + word.size(), number);
  if (error != std::errc() || rest != word.data() + word.size()) return std::nullopt;
  return number;
}

size_t index_of(const Words& words, std::string_view word) {
  return std::ranges::find(words, word) - words.begin();
}

class LogReader {
 public:
  void read_line(const Words& words, const std::string& place) {
    read_device(words, place);
    read_row(words, place);
  }

  NcclLog finish(const std::string& name) const {
    if (rows_.empty()) {
      refuse(
          "{} holds no timings of an all-reduce; give the whole output of nccl-tests' "
          "all_reduce_perf",
          name);
    }
    if (hosts_.size() < 2 || hosts_.rbegin()->first + 1 != std::ssize(hosts_)) {
      refuse("{} does not list two or more ranks from 0 up; keep all of its '# Rank' lines", name);
    }
    std::set<std::string> nodes;
    for (const auto& [rank, host] : hosts_) nodes.insert(host);
    NcclLog log{static_cast<int>(hosts_.size()), static_cast<int>(nodes.size())};
    std::map<int64_t, std::vector<double>> times_s;
    for (const Row& row : rows_) {
      check_collective(row, log.ranks);
      times_s[row.timing.bytes].push_back(row.timing.time_s);
    }
    for (const auto& [bytes, repeats] : times_s) log.timings.push_back({bytes, median(repeats)});
    return log;
  }

 private:
  struct Row {
    Timing timing;
    double algbw = 0;
    double busbw = 0;
    std::string place;
  };

  // "#  Rank  4 Group  0 Pid  63026 on HOST device  0 ..."
  void read_device(const Words& words, const std::string& place) {
    const auto rank = number_at<int>(words, index_of(words, "rank") + 1);
    const size_t pid = index_of(words, "pid");
    if (!rank || *rank < 0 || *rank > 1 << 24 || pid + 3 >= words.size() ||
        words[pid + 2] != "on") {
      return;
    }
    const size_t before = hosts_.size();
    hosts_[*rank] = words[pid + 3];
    if (!rows_.empty() && hosts_.size() > before) {
      refuse("{}: a run on more ranks begins here; keep the runs of one size in a file", place);
    }
  }

  // "size count type redop [root]", then "time algbw busbw wrong" out of place and in place.
  void read_row(const Words& words, const std::string& place) {
    constexpr std::array<std::string_view, 6> kOperations{"sum", "prod", "max",
                                                          "min", "avg",  "mulsum"};
    const size_t operation = std::ranges::find_first_of(words, kOperations) - words.begin();
    if (operation == words.size() || operation < 3) return;
    const auto bytes = number_at<int64_t>(words, operation - 3);
    if (!bytes || *bytes <= 0 || !number_at<int64_t>(words, operation - 2)) return;

    const size_t first = operation + (number_at<int>(words, operation + 1) == -1 ? 2 : 1);
    for (const size_t at : {first + 4, first}) {
      const auto time_us = number_at<double>(words, at);
      const auto algbw = number_at<double>(words, at + 1);
      const auto busbw = number_at<double>(words, at + 2);
      // Columns that another line broke into, or that were cut off, do not agree with each other.
      if (!time_us || !algbw || !busbw || at + 3 >= words.size() ||
          !(*time_us > 1e-3 && *time_us < 1e12))
        continue;
      const double expected = static_cast<double>(*bytes) / *time_us / 1e3;
      if (!(std::abs(*algbw - expected) <= 0.011 + 0.02 * expected)) continue;
      if (number_at<int64_t>(words, at + 3) > 0) {
        refuse("{}: the all-reduce gave wrong results; calibrate on a run that passed", place);
      }
      rows_.push_back({{*bytes, *time_us * 1e-6}, *algbw, *busbw, place});
      return;
    }
  }

  // Only an all-reduce on n ranks has busbw = algbw * 2(n-1)/n. Both are rounded to 0.01.
  static void check_collective(const Row& row, int ranks) {
    const double expected = row.algbw * 2 * (ranks - 1) / ranks;
    if (std::abs(row.busbw - expected) <= 0.02 + 0.002 * expected) return;
    refuse(
        "{}: this busbw is not that of an all-reduce on the {} ranks listed; give the output of "
        "one all_reduce_perf run",
        row.place, ranks);
  }

  std::map<int, std::string> hosts_;  // by rank
  std::vector<Row> rows_;
};

}  // namespace

NcclLog parse_nccl_log(std::string_view text, std::string_view file_name) {
  const std::string name = in_quotes(file_name);
  LogReader reader;
  int64_t number = 0;
  for (const std::string_view line : split(text, '\n')) {
    reader.read_line(words_of(plain(line)), fmt::format("{} line {}", name, ++number));
  }
  return reader.finish(name);
}

NcclLog read_nccl_log(const std::filesystem::path& path) {
  return parse_nccl_log(TextFile(path, "nccl-tests log", 256 << 20).text(), path.string());
}

}  // namespace synclab
