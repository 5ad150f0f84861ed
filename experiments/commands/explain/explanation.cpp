#include "experiments/commands/explain/explanation.h"

#include <array>

#include "core/text.h"
#include "core/units.h"
#include "experiments/commands/sweep/shell_words.h"
#include "experiments/report/report.h"
#include "experiments/report/text_table.h"
#include "record/summary/json_values.h"

namespace synclab::explain {
namespace {

const char* name_of(Change::Kind kind) {
  constexpr std::array kNames{"nothing", "learning", "hardware", "workload"};
  return kNames[static_cast<int>(kind)];
}

double gain_of(const Change& change, const Explanation& found) {
  return 1 - change.step_s / found.simulated_s;
}

std::string percent(double share) { return fmt::format("{:.1f}%", 100 * share); }

// Of a simulated run, only a simulation that differs is worth a word.
std::string on_the_match(const Summary& run, const Explanation& found) {
  constexpr double kSame = 0.01;
  constexpr double kFarOff = 0.2;
  const double error = found.simulated_s / found.step_s - 1;
  const std::string kind = run.root.text("kind");
  if (std::isnan(error) ||
      (kind == "simulated" && std::abs(error) < kSame && found.assumptions.empty()))
    return "";
  std::string text = fmt::format(
      "{} here, {} takes {}: {} {} than the {} that {}.\n",
      kind == "simulated" ? "Simulated again" : "Simulated", printable(found.subject),
      format_time(found.simulated_s), percent(std::abs(error)), error < 0 ? "less" : "more",
      format_time(found.step_s), kind == "simulated" ? "the file has" : "was measured");
  for (const std::string& assumption : found.assumptions)
    text += fmt::format("  Assumed: {}.\n", assumption);
  if (std::abs(error) > kFarOff)
    text += "  That is far off, so take the gains below as hints, and run each to be sure.\n";
  return text + "\n";
}

std::string path_table(const Explanation& found) {
  constexpr double kLeastShare = 0.005;
  std::vector<TextRow> rows{{"time", "share", "what"}};
  double rest_s = 0;
  int rest = 0;
  for (const Cause& cause : found.causes) {
    const double share = cause.time_s / found.step_s;
    if (share >= kLeastShare) {
      rows.push_back({format_time(cause.time_s), percent(share), printable(cause.what)});
    } else {
      rest_s += cause.time_s;
      ++rest;
    }
  }
  if (rest > 0) {
    rows.push_back({format_time(rest_s), percent(rest_s / found.step_s),
                    fmt::format("{} smaller part{}", rest, rest == 1 ? "" : "s")});
  }
  return fmt::format("The critical path of {}, {}:\n{}", printable(found.subject),
                     format_time(found.step_s), format_table(rows, ">><"));
}

std::string changes_table(const Explanation& found, bool keep_all) {
  std::vector<TextRow> rows{{"time", "gain", keep_all ? "" : "changes", "what", "add"}};
  for (const Change& change : found.advice.gains) {
    if ((change.kind == Change::Kind::same) != keep_all) continue;
    rows.push_back({format_time(change.step_s), percent(gain_of(change, found)),
                    keep_all ? "" : name_of(change.kind), change.what,
                    printable(sweep::shell_line(change.arguments))});
  }
  if (rows.size() == 1) return "";
  for (TextRow& row : rows) {
    if (keep_all) row.erase(row.begin() + 2);
  }
  return format_table(rows, keep_all ? ">><<" : ">><<<");
}

std::string on_changes(const Explanation& found) {
  if (std::isnan(found.simulated_s)) return "";
  const Advice& advice = found.advice;
  const std::string same = changes_table(found, true);
  std::string text = same.empty()
                         ? "\nNo change gains 1% with the same ranks, hardware and learning.\n"
                         : "\nSimulated with the same ranks, hardware and learning:\n" + same;
  if (const std::string other = changes_table(found, false); !other.empty())
    text += "\nSimulated with something else changed too:\n" + other;
  text += fmt::format("\nOf {} simulated changes, those that gain 1% or more are listed.\n",
                      advice.tried);
  if (advice.too_large > 0)
    text += fmt::format("{} more would not fit the device's memory.\n", advice.too_large);
  if (!advice.too_long.empty()) text += "These would take too long to simulate here:\n";
  for (const Change& change : advice.too_long)
    text += fmt::format("  {}\n", printable(sweep::shell_line(change.arguments)));
  return text;
}

}  // namespace

std::string in_words(const Summary& run, const Explanation& found) {
  std::string text = fmt::format("{}: {}\n\n{}{}{}", printable(run.path), provenance(run),
                                 on_the_match(run, found), path_table(found), on_changes(found));
  for (const std::string& note : found.notes) text += fmt::format("Note: {}.\n", note);
  return text;
}

std::string as_json(const Summary& run, const Explanation& found) {
  Json json{{"command", "explain"},
            {"file", run.path},
            {"kind", run.root.text("kind")},
            {"subject", found.subject},
            {"step_s", found.step_s},
            {"simulated_step_s", found.simulated_s},
            {"assumptions", found.assumptions},
            {"critical_path", Json::array()},
            {"changes", Json::array()},
            {"other_changes", Json::array()},
            {"not_simulated", Json::array()},
            {"notes", found.notes}};
  for (const Cause& cause : found.causes) {
    json["critical_path"].push_back({{"what", cause.what},
                                     {"time_s", cause.time_s},
                                     {"kind", cause.kind},
                                     {"ranks", cause.ranks}});
  }
  for (const Change& change : found.advice.gains) {
    Json entry{{"what", change.what},
               {"arguments", change.arguments},
               {"step_s", change.step_s},
               {"gain", gain_of(change, found)}};
    if (change.kind != Change::Kind::same) entry["also_changes"] = name_of(change.kind);
    json[change.kind == Change::Kind::same ? "changes" : "other_changes"].push_back(entry);
  }
  for (const Change& change : found.advice.too_long)
    json["not_simulated"].push_back({{"what", change.what}, {"arguments", change.arguments}});
  return dump(json);
}

}  // namespace synclab::explain
