#include "experiments/commands/explain/changes.h"

#include <algorithm>
#include <set>

#include "experiments/commands/explain/history.h"

namespace synclab::explain {
namespace {

constexpr double kLeastGain = 0.01;  // of a step

// Of all changes together, and of checking the best at the run's own length.
constexpr double kMostWork = 40 * kWorkASecond;
constexpr double kMostWorkToConfirm = 8 * kWorkASecond;

// Whether these options make the run learn something else, though none of them says so.
bool learns_otherwise(const Preview& before, const Preview& after) {
  const Facts& config = before.config;
  const auto differs = [&](const char* name) {
    return config.all().contains(name) && config.all().at(name) != after.config.all().at(name);
  };
  const bool regroups = before.workers.size() != after.workers.size() ||
                        differs("tensor-parallel") || differs("pipeline-parallel") ||
                        differs("batch-shares");
  const bool compresses = config.text("compress") != "none" || config.text("wire").ends_with('8');
  const bool drops_tokens = config.real("capacity-factor") > 0;
  if (compresses && (regroups || differs("sync") || differs("bucket"))) return true;
  if (drops_tokens && (regroups || differs("micro-batches") || differs("expert-parallel")))
    return true;
  return regroups && (config.integer("local-steps") > 1 || config.text("consistency") != "bsp");
}

bool set_one_option(const Change& a, const Change& b) {
  return std::ranges::any_of(a.arguments, [&](const std::string& word) {
    return word.starts_with("--") && std::ranges::count(b.arguments, word) > 0;
  });
}

class Trials {
 public:
  explicit Trials(Rerun& rerun) : rerun_(rerun), seen_{rerun.as_it_is().config.all()} {}

  // Simulates those that can run, the most hopeful first, for as long as the work allows.
  void run(std::vector<Change> changes) {
    std::ranges::stable_sort(changes, std::greater(), [](const Change& change) {
      return std::pair(change.kind == Change::Kind::same, change.hope_s);
    });
    std::vector<Trial> trials;
    for (Change& change : changes) {
      if (change.hope_s < kLeastGain * time_of(rerun_.recorded())) continue;
      if (std::optional<Trial> trial = admit(std::move(change)))
        trials.push_back(*std::move(trial));
    }
    std::vector<Words> arguments;
    int64_t bytes = 0;
    for (const Trial& trial : trials) {
      arguments.push_back(trial.change.arguments);
      bytes = std::max(bytes, trial.preview.simulation_bytes);
    }
    const std::vector<double> times_s = rerun_.simulate(arguments, rerun_.short_length(), bytes);
    for (size_t i = 0; i < trials.size(); ++i) {
      trials[i].change.step_s = times_s[i];
      advice_.tried += std::isnan(times_s[i]) ? 0 : 1;
      gains_.push_back(std::move(trials[i]));
    }
    rank();
  }

  // The best change together with each of the next few. Each pair must beat the best alone.
  void combine() {
    constexpr size_t kMostPairs = 3;
    const auto best = first();
    if (best == gains_.end()) return;
    const Change alone = best->change;
    std::vector<Change> pairs;
    for (const Trial& trial : gains_) {
      const Change& other = trial.change;
      if (other.kind != Change::Kind::same || set_one_option(alone, other)) continue;
      if (pairs.size() == kMostPairs) break;
      pairs.push_back({alone.what + ", and " + other.what, joined(alone.arguments, other.arguments),
                       Change::Kind::same, alone.hope_s});
    }
    run(pairs);
    std::erase_if(gains_, [&](const Trial& trial) {
      return std::ranges::count(pairs, trial.change.arguments, &Change::arguments) > 0 &&
             trial.change.step_s > (1 - kLeastGain) * alone.step_s;
    });
  }

  // A few steps are good for sifting, but a user will run them all.
  void confirm() {
    const auto length = static_cast<double>(rerun_.own_length());
    double work_left = rerun_.short_length() < rerun_.own_length() ? kMostWorkToConfirm : 0;
    for (auto best = first(); best != gains_.end() && !best->is_confirmed; best = first()) {
      work_left -= best->preview.work * length;
      if (work_left < 0) return;
      best->change.step_s = rerun_.simulate({best->change.arguments}, rerun_.own_length(), 0)[0];
      best->is_confirmed = true;
      rank();
    }
  }

  Advice advice() && {
    for (Trial& trial : gains_) advice_.gains.push_back(std::move(trial.change));
    return std::move(advice_);
  }

 private:
  struct Trial {
    Change change;
    Preview preview;
    bool is_confirmed = false;
  };

  std::optional<Trial> admit(Change change) {
    const Preview& before = rerun_.as_it_is();
    std::optional<Preview> preview = rerun_.preview(change.arguments);
    if (const int64_t batch = before.config.integer("batch");
        preview && preview->config.integer("batch") != batch) {  // its default follows the workers
      change.arguments = joined(change.arguments, {"--batch", std::to_string(batch)});
      preview = rerun_.preview(change.arguments);
    }
    if (!preview || !seen_.insert(preview->config.all()).second) return std::nullopt;
    if (!preview->fits) {
      ++advice_.too_large;
      return std::nullopt;
    }
    if (change.kind == Change::Kind::same && rerun_.trains() && learns_otherwise(before, *preview))
      change.kind = Change::Kind::learning;
    if (!rerun_.trains() && before.workers.size() != preview->workers.size())
      change.kind = Change::Kind::workload;

    // A run that is large itself still gets a few changes.
    const auto length = static_cast<double>(rerun_.short_length());
    const double most = std::max(kMostWork, 6 * before.work * length);
    const double work = preview->work * length;
    if (work > most / 3 || work_ + work > most) {
      advice_.too_long.push_back(std::move(change));
      return std::nullopt;
    }
    work_ += work;
    return Trial{std::move(change), *std::move(preview)};
  }

  void rank() {
    std::erase_if(gains_, [&](const Trial& trial) {
      return !(trial.change.step_s <= (1 - kLeastGain) * rerun_.step_s());
    });
    std::ranges::stable_sort(gains_, {}, [](const Trial& trial) { return trial.change.step_s; });
  }

  std::vector<Trial>::iterator first() {
    return std::ranges::find(gains_, Change::Kind::same,
                             [](const Trial& trial) { return trial.change.kind; });
  }

  Rerun& rerun_;
  std::set<Attributes> seen_;
  std::vector<Trial> gains_;
  double work_ = 0;
  Advice advice_;
};

}  // namespace

Advice try_changes(Rerun& rerun, std::vector<Change> changes) {
  Trials trials(rerun);
  trials.run(std::move(changes));
  trials.combine();
  trials.confirm();
  return std::move(trials).advice();
}

}  // namespace synclab::explain
