#include "moe/routing/loads.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <map>
#include <set>

#include "core/error.h"
#include "core/text.h"
#include "core/units.h"
#include "io/csv.h"
#include "io/text_file.h"
#include "moe/config.h"
#include "record/hdf5_file.h"
#include "record/summary/summary.h"

namespace synclab::moe {
namespace {

namespace fs = std::filesystem;

constexpr double kLargest = 1e15;
constexpr size_t kMostLoads = 1 << 24;  // layers times experts

class Tally {
 public:
  explicit Tally(int experts) : limit_(experts > 0 ? experts : kMostExperts), experts_(experts) {}

  void add(double layer, double expert, double load, const std::string& place) {
    if (expert < 0 || expert >= limit_) {
      refuse("{}: expert {} is out of range; they are numbered from 0 to {}", place, expert,
             limit_ - 1);
    }
    if (layer < 0 || layer > INT32_MAX) refuse("{}: layer {} is out of range", place, layer);
    if (load < 0 || load > kLargest) refuse("{}: a load of {} is out of range", place, load);
    experts_ = std::max(experts_, static_cast<int>(expert) + 1);
    loads_[static_cast<int>(layer)][static_cast<int>(expert)] += load;
    if (loads_.size() * experts_ > kMostLoads) {
      refuse("{}: {} layers of {} experts are above the limit of {} loads; keep fewer layers",
             place, loads_.size(), experts_, format_count(kMostLoads));
    }
  }

  std::vector<LayerLoads> layers() const {
    std::vector<LayerLoads> layers;
    for (const auto& [layer, loads] : loads_) {
      layers.push_back({layer, std::vector<double>(experts_)});
      for (const auto& [expert, load] : loads) layers.back().by_expert[expert] = load;
    }
    return layers;
  }

 private:
  int limit_;
  int experts_;
  std::map<int, std::map<int, double>> loads_;
};

bool is_hdf5(const fs::path& path) {
  std::error_code error;
  std::string start(4, 0);
  if (fs::is_regular_file(path, error)) std::ifstream(path).read(start.data(), 4);
  return start == "\x89HDF";
}

void read_result(const fs::path& path, Tally& tally) {
  summarise(path);  // refuses what is not a result
  const std::string place = in_quotes(path.string()) + " /experts";
  Hdf5File(path, Hdf5File::Mode::read).for_each<ExpertRecord>([&](const ExpertRecord& row) {
    tally.add(static_cast<double>(row.layer), static_cast<double>(row.expert),
              static_cast<double>(row.routed), place);
  });
}

void read_table(const fs::path& path, Tally& tally) {
  const std::string name = path.string();
  const CsvTable table = parse_csv(TextFile(path, "file of loads", 1 << 30).text(), name, "expert");
  const auto layer = table.column("layer");
  const auto step = table.column("step");
  const auto tokens = table.column(table.column("routed") ? "routed" : "tokens");
  const auto load = tokens ? tokens : table.column("load");
  if (!load) refuse("{} has no column 'tokens' or 'load'", in_quotes(name));
  for (const std::string& column : table.header) {
    // Rows that differ only in a column of another name would be taken for repeats.
    if (layer || !column.starts_with("layer")) continue;
    refuse("{} has the column '{}'; name it 'layer'", in_quotes(name), column);
  }

  std::set<std::array<double, 3>> seen;
  for (const CsvRow& row : table.rows) {
    const auto index = [&](std::optional<size_t> column) {
      return column ? table.number(row, *column, true) : 0;
    };
    const std::array key{index(step), index(layer), index(table.column("expert"))};
    tally.add(key[1], key[2], table.number(row, *load, tokens.has_value()), row.place);
    if (seen.insert(key).second) continue;
    refuse("{}: expert {} of layer {} was already listed; keep one row, or add a column 'step'",
           row.place, key[2], key[1]);
  }
}

}  // namespace

std::vector<LayerLoads> read_loads(const fs::path& path, int experts) {
  Tally tally(experts);
  is_hdf5(path) ? read_result(path, tally) : read_table(path, tally);
  std::vector<LayerLoads> layers = tally.layers();
  if (layers.empty()) {
    refuse(
        "{} holds no loads; name a CSV file with the columns layer, expert and tokens, or the "
        "result of a run with experts",
        in_quotes(path.string()));
  }
  return layers;
}

}  // namespace synclab::moe
