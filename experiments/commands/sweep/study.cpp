#include "experiments/commands/sweep/study.h"

#include <algorithm>
#include <array>
#include <set>

#include "core/text.h"
#include "core/units.h"
#include "experiments/cli/option_table.h"
#include "experiments/commands/sweep/values.h"

namespace synclab::sweep {
namespace {

namespace fs = std::filesystem;

constexpr auto kPointKeys = std::to_array<std::string_view>(
    {"name", "command", "launcher", "launcher-args", "hostfile", "ranks", "workers"});
constexpr auto kStudyKeys = std::to_array<std::string_view>({"question", "repeats", "time-limit"});
constexpr auto kSweepsOwn = std::to_array<std::string_view>({"out", "overwrite", "json"});

bool among(std::span<const std::string_view> keys, std::string_view key) {
  return std::ranges::find(keys, key) != keys.end();
}

struct Axis {
  std::string key;
  std::vector<std::string> values;
  std::string place;
};
using Axes = std::vector<Axis>;

struct Section {
  std::string place;
  Axes axes;
};

const Axis* find_axis(const Axes& axes, std::string_view key) {
  const auto found = std::ranges::find(axes, key, &Axis::key);
  return found == axes.end() ? nullptr : &*found;
}

bool is_experiment(std::string_view command) { return find_option("name")->applies_to(command); }

std::string read_key(const IniEntry& entry) {
  if (entry.key == "np") return "ranks";
  if (entry.key == "case") return "name";
  if (among(kPointKeys, entry.key) || among(kStudyKeys, entry.key)) return entry.key;
  const OptionSpec* option = find_key(entry.key);
  if (option == nullptr) {
    std::vector<std::string> known(kPointKeys.begin(), kPointKeys.end());
    known.insert(known.end(), kStudyKeys.begin(), kStudyKeys.end());
    for (const OptionSpec& other : option_table()) known.emplace_back(other.name);
    const std::string guess = nearest(entry.key, known);
    refuse("{}: unknown key {}; {}", entry.place, in_quotes(entry.key),
           guess.empty() ? "see `synclab sweep --help`" : "did you mean " + guess + "?");
  }
  if (among(kSweepsOwn, option->name)) {
    refuse("{}: a study cannot set {}; the sweep names its files, in the folder of --out",
           entry.place, option->name);
  }
  return std::string(option->name);
}

// These values are spelled in one way from here on.
void require_choices(Axis& axis) {
  std::vector<std::string> choices;
  if (axis.key == "launcher") {
    for (const auto name : split(find_option("launcher")->value, '|')) choices.emplace_back(name);
  } else if (axis.key == "command") {
    for (const CommandSpec& command : command_table()) {
      if (is_experiment(command.name)) choices.emplace_back(command.name);
    }
  } else {
    return;
  }
  for (std::string& value : axis.values) {
    value = keyword(value);
    if (std::ranges::find(choices, value) != choices.end()) continue;
    refuse("expected {}, not {}", either(choices), in_quotes(value));
  }
}

void add_axis(Axes& axes, const std::string& key, const std::string& text,
              const std::string& place) {
  Axis axis{key, {text}, place};
  try {
    if (key != "name" && key != "question") axis.values = parse_values(key, text);
    require_choices(axis);
    if (among(kStudyKeys, key) && axis.values.size() > 1) refuse("expected one value, not a list");
  } catch (const Error& error) {
    refuse("{} ({}): {}", place, key, error.what());
  }
  if (const Axis* earlier = find_axis(axes, key)) {
    if (earlier->values == axis.values) return;
    refuse("{}: {} was already set, in {}; list its values on one line, or begin a [case NAME]",
           place, key, earlier->place);
  }
  axes.push_back(std::move(axis));
}

// What `winner` sets takes the place of the same key in `axes`.
Axes overlaid(Axes axes, const Axes& winner) {
  const auto counts_ranks = [](const Axis& axis) {
    return axis.key == "ranks" || axis.key == "workers";
  };
  if (std::ranges::any_of(winner, counts_ranks)) std::erase_if(axes, counts_ranks);
  std::erase_if(axes, [&](const Axis& axis) { return find_axis(winner, axis.key) != nullptr; });
  axes.insert(axes.end(), winner.begin(), winner.end());
  return axes;
}

class StudyReader {
 public:
  StudyReader(const fs::path& path, Options& sweep) : study_{.path = path} {
    for (const IniSection& section : read_ini_sections(path, "study file")) add(section);
    if (general_.empty() && cases_.empty()) {
      refuse("the study file {} sets nothing; write lines such as 'sync = ring, ps'",
             in_quotes(path.string()));
    }
    for (const std::string key : {"launcher", "hostfile", "repeats", "time-limit"}) {
      if (sweep.given(key)) add_axis(command_line_, key, sweep.text(key), "--" + key);
    }
    if (cases_.empty()) cases_.emplace_back();
  }

  Study finish() {
    read_study_keys();
    expand();
    exclude();
    drop_keys_of_other_commands();
    if (study_.points.size() * study_.repeats > kMostRuns) {
      refuse("{} has {} runs, above the limit of {}; lower repeats or split it",
             in_quotes(study_.path.string()), study_.points.size() * study_.repeats, kMostRuns);
    }
    return std::move(study_);
  }

 private:
  void add(const IniSection& section) {
    const size_t blank = std::min(section.title.find_first_of(" \t:"), section.title.size());
    const std::string kind = lower(section.title.substr(0, blank));
    const std::string rest(trim(section.title.substr(std::min(blank + 1, section.title.size()))));
    if (kind == "slurm") {
      study_.slurm.insert(study_.slurm.end(), section.entries.begin(), section.entries.end());
    } else if (kind == "case" || kind == "exclude") {
      Axes& axes =
          (kind == "case" ? cases_ : exclusions_).emplace_back(Section{section.place}).axes;
      add_entries(axes, section);
      if (kind == "case" && !rest.empty() && find_axis(axes, "name") == nullptr) {
        add_axis(axes, "name", rest, section.place);
      }
    } else if (kind.empty() || kind == "study" || kind == "sweep" || is_experiment(kind)) {
      if (is_experiment(kind)) add_axis(general_, "command", kind, section.place);
      add_entries(general_, section);
    } else {
      refuse("{}: unknown section {}; a study has [case NAME], [exclude] and [slurm]",
             section.place, in_quotes(section.title));
    }
  }

  void add_entries(Axes& axes, const IniSection& section) {
    for (const IniEntry& entry : section.entries) {
      const std::string key = read_key(entry);
      if (among(kStudyKeys, key) && &axes != &general_) {
        refuse("{}: {} holds for the whole study; move it above the first section", entry.place,
               key);
      }
      add_axis(axes, key, entry.value, entry.place);
    }
  }

  void read_study_keys() {
    for (const Axis& axis : overlaid(general_, command_line_)) {
      const std::string& text = axis.values[0];
      try {
        if (axis.key == "question") study_.question = text;
        if (axis.key == "repeats") study_.repeats = parse_integer(text, 1, kMostRuns);
        if (axis.key == "time-limit") study_.time_limit_s = parse_time(text);
      } catch (const Error& error) {
        refuse("{} ({}): {}", axis.place, axis.key, error.what());
      }
    }
    for (Axes* axes : {&general_, &command_line_}) {
      std::erase_if(*axes, [](const Axis& axis) { return among(kStudyKeys, axis.key); });
    }
  }

  void expand() {
    std::vector<std::pair<std::vector<size_t>, Point>> placed;  // by the general axes' values
    for (const Section& section : cases_) {
      const Axes axes = overlaid(overlaid(general_, section.axes), command_line_);
      size_t count = 1;
      for (const Axis& axis : axes) count = std::min(count * axis.values.size(), kMostRuns + 1);
      if (placed.size() + count > kMostPoints) {
        refuse("{} has more than {} points; shorten its lists or split it",
               in_quotes(study_.path.string()), kMostPoints);
      }
      for (size_t index = 0; index < count; ++index) {
        Point point = point_at(axes, index, count);
        placed.emplace_back(place_of(point), std::move(point));
      }
    }
    std::ranges::stable_sort(placed, {}, [](const auto& entry) { return entry.first; });
    for (auto& [place, point] : placed) study_.points.push_back(std::move(point));
  }

  // The last axis changes fastest.
  Point point_at(const Axes& axes, size_t index, size_t count) const {
    Point point;
    for (const Axis& axis : axes) {
      count /= axis.values.size();
      const std::string& text = axis.values[index / count % axis.values.size()];
      point.values[axis.key] = {beside_study(axis, text), axis.place};
      // Cases that each take one of the study's values still lie on its axis.
      const Axis* general = find_axis(general_, axis.key);
      const bool is_narrowed = general != nullptr && general->values.size() > 1 &&
                               find_axis(command_line_, axis.key) == nullptr;
      if (axis.values.size() > 1 || is_narrowed) point.axes.emplace_back(axis.key, text);
    }
    point.name = point.text("name");
    return point;
  }

  std::vector<size_t> place_of(const Point& point) const {
    std::vector<size_t> place;
    place.reserve(general_.size());
    for (const Axis& axis : general_) {
      const auto found = std::ranges::find(axis.values, written(point, axis.key));
      place.push_back((found - axis.values.begin()) % axis.values.size());
    }
    return place;
  }

  static std::string written(const Point& point, const std::string& key) {
    for (const auto& [name, text] : point.axes) {
      if (name == key) return text;
    }
    if (key == "command") return point.command();
    if (key == "launcher") return point.launcher();
    const OptionSpec* option = find_option(key);
    return point.text(key, option == nullptr ? "" : std::string(option->fallback));
  }

  // A study and its input files travel together. A bare word is a preset rather than such a file.
  std::string beside_study(const Axis& axis, const std::string& text) const {
    const OptionSpec* option = find_option(axis.key);
    if (option == nullptr || !option->takes_a_file() || axis.place.starts_with("--")) return text;
    const fs::path path = study_.path.parent_path() / text;
    const bool is_path = option->value.starts_with("FILE") || text.find_first_of("./") != text.npos;
    std::error_code missing;
    return is_path && fs::exists(path, missing) ? path.string() : text;
  }

  void exclude() {
    const auto matches = [](const Section& exclusion, const Point& point) {
      return std::ranges::all_of(exclusion.axes, [&](const Axis& axis) {
        const std::string text = written(point, axis.key);
        return std::ranges::any_of(axis.values,
                                   [&](auto& value) { return same_value(value, text); });
      });
    };
    for (const Section& exclusion : exclusions_) {
      if (std::ranges::any_of(study_.points, [&](auto& p) { return matches(exclusion, p); }))
        continue;
      refuse("{}: no point has all the values of this [exclude]; correct or remove it",
             exclusion.place);
    }
    for (const Section& exclusion : exclusions_) {
      std::erase_if(study_.points, [&](const Point& point) { return matches(exclusion, point); });
      if (study_.points.empty()) refuse("{}: this [exclude] leaves no point", exclusion.place);
    }
  }

  // In a study of several commands, a key is for those that take it.
  void drop_keys_of_other_commands() {
    std::set<std::string> commands;
    for (const Point& point : study_.points) commands.insert(point.command());
    std::set<std::string> seen;
    std::vector<Point> kept;
    for (Point& point : study_.points) {
      const size_t dropped = std::erase_if(point.values, [&](const auto& entry) {
        return !is_taken(entry.first, entry.second, point.command(), commands);
      });
      std::erase_if(point.axes, [&](auto& axis) { return !point.values.contains(axis.first); });
      std::string all;
      for (const auto& [key, value] : point.values) all += fmt::format("{}={}\n", key, value.text);
      if (seen.insert(all).second || dropped == 0) kept.push_back(std::move(point));
    }
    study_.points = std::move(kept);
  }

  static bool is_taken(const std::string& key, const Value& value, const std::string& command,
                       const std::set<std::string>& commands) {
    if (among(kPointKeys, key)) return true;
    const OptionSpec& option = *find_option(key);
    if (std::ranges::none_of(commands, [&](auto& other) { return option.applies_to(other); })) {
      refuse("{}: {} is an option of '{}', but the command is {}; change command, or leave it out",
             value.place, key, option.commands, command);
    }
    return option.applies_to(command);
  }

  Study study_;
  Axes general_;
  Axes command_line_;
  std::vector<Section> cases_;
  std::vector<Section> exclusions_;
};

}  // namespace

std::string Point::label() const {
  std::vector<std::string> words;
  if (!name.empty()) words.push_back(name);
  for (const auto& [key, text] : axes) words.push_back(fmt::format("{}={}", key, text));
  return words.empty() ? command() : join(words, " ");
}

Study read_study(const fs::path& path, Options& sweep) { return StudyReader(path, sweep).finish(); }

}  // namespace synclab::sweep
