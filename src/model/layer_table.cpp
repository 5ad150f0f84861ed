#include "model/layer_table.h"

#include <array>
#include <utility>

#include "core/error.h"
#include "core/statistics.h"
#include "core/text.h"
#include "io/csv.h"
#include "io/text_file.h"

namespace synclab {
namespace {

constexpr double kMostParameters = 1e13;

// A pass's column, and the effort that 1 in it stands for.
struct EffortColumn {
  size_t index = 0;
  Effort unit;

  Effort of(const CsvTable& table, const CsvRow& row) const {
    return unit * table.number(row, index, false);
  }
};

EffortColumn find_effort(const CsvTable& table, std::string_view file_name,
                         const std::string& pass) {
  constexpr std::array<std::pair<const char*, Effort>, 4> kUnits{
      {{"_s", {0, 1}}, {"_ms", {0, 1e-3}}, {"_us", {0, 1e-6}}, {"_flops", {1, 0}}}};
  std::vector<EffortColumn> found;
  for (const auto& [ending, unit] : kUnits) {
    if (const auto index = table.column(pass + ending)) found.push_back({*index, unit});
  }
  if (found.size() == 1) return found[0];
  refuse("{0} needs exactly one of the columns {1}_s, {1}_ms, {1}_us and {1}_flops, for one sample",
         in_quotes(file_name), pass);
}

}  // namespace

LayerList parse_layers(std::string_view text, std::string_view file_name) {
  const CsvTable table = parse_csv(text, file_name, "parameters");
  const auto name = table.column("name");
  if (!name) refuse("{} needs the column 'name'", in_quotes(file_name));
  const EffortColumn forward = find_effort(table, file_name, "forward");
  const EffortColumn backward = find_effort(table, file_name, "backward");

  LayerList layers;
  double sum = 0;
  for (const CsvRow& row : table.rows) {
    const std::string& label = row.cells[*name];
    if (label.empty())
      refuse("{} is not a layer; give it a name, or delete it (units belong in the header)",
             row.place);
    const double parameters = table.number(row, *table.column("parameters"), true);
    if (lower(label) == "total" || lower(label) == "sum") {
      if (parameters == sum && &row == &table.rows.back()) break;
      refuse("{} is not the total of all {} parameters; delete it, or give the layer another name",
             row.place, sum);
    }
    sum += parameters;
    if (sum > kMostParameters) {
      refuse("{}: the model has more than the limit of {:g} parameters", row.place,
             kMostParameters);
    }
    layers.push_back(
        {label, static_cast<int64_t>(parameters), forward.of(table, row), backward.of(table, row)});
  }
  if (sum == 0)
    refuse("{} has no layer with parameters, so there is nothing to sync", in_quotes(file_name));
  return layers;
}

LayerList read_layers(const std::filesystem::path& path) {
  return parse_layers(TextFile(path, "table of layers", 16 << 20).text(), path.string());
}

class LayerTable::Run final : public MicroBatch {
 public:
  Run(const LayerTable& model, Device& device) : model_(model), device_(device) {}

  void forward(const Batch& batch, float /*loss_weight*/, ParameterStore& store) override {
    samples_ = static_cast<double>(batch.shape.sequences);
    for (size_t i = 0; i < model_.layers_.size(); ++i) work(i, Phase::forward, store);
  }

  void backward(ParameterStore& store) override {
    for (size_t i = model_.layers_.size(); i-- > 0;) {
      work(i, Phase::backward, store);
      if (model_.tensors_[i] < 0) continue;
      store.acquire_gradient(model_.tensors_[i]);
      store.release_gradient(model_.tensors_[i]);
    }
  }

  double loss_sum() override { return kUnknown; }

 private:
  void work(size_t layer, Phase phase, ParameterStore& store) {
    const TableLayer& costs = model_.layers_[layer];
    Effort effort = phase == Phase::forward ? costs.forward : costs.backward;
    effort.precision = model_.precision_;
    store.approach(static_cast<int>(layer), phase);
    const int tensor = model_.tensors_[layer];
    if (tensor >= 0) store.acquire_weights(tensor);
    device_.occupy(Stream::compute, effort * samples_);
    if (tensor >= 0) store.release(tensor);
  }

  const LayerTable& model_;
  Device& device_;
  double samples_ = 0;
};

LayerTable::LayerTable(LayerList layers, ElementType precision)
    : layers_(std::move(layers)), precision_(precision) {
  for (const TableLayer& layer : layers_) {
    layout_.enter(static_cast<int>(tensors_.size()));
    tensors_.push_back(layer.parameters == 0 ? -1 : layout_.add(layer.name, 1, layer.parameters));
  }
}

double LayerTable::flops_per_sample(int64_t /*length*/) const {
  double flops = 0;
  for (const TableLayer& layer : layers_) {
    if (layer.forward.seconds > 0 || layer.backward.seconds > 0) return 0;
    flops += layer.forward.flops + layer.backward.flops;
  }
  return flops;
}

std::vector<std::unique_ptr<MicroBatch>> LayerTable::allocate_micro_batches(
    Device& device, Shape /*largest*/, int64_t count, const ModelContext& /*context*/) const {
  std::vector<std::unique_ptr<MicroBatch>> runs(count);
  for (auto& run : runs) run = std::make_unique<Run>(*this, device);
  return runs;
}

}  // namespace synclab
