#include "experiments/report/json.h"

#include <nlohmann/json.hpp>

#include "core/text.h"
#include "network/network.h"

namespace synclab {
namespace {

using Json = nlohmann::ordered_json;

Json or_null(const std::vector<int64_t>& values) { return values.empty() ? Json() : Json(values); }

Json or_null(const std::optional<int64_t>& value) { return value ? Json(*value) : Json(); }

Json object_of(const Facts& facts) {
  Json json = Json::object();
  for (const auto& fact : facts.all()) {
    std::visit([&](const auto& value) { json[fact.first] = value; }, fact.second);
  }
  return json;
}

Json object_of(const Verdict& verdict) {
  return {{"bound", verdict.bound}, {"reason", verdict.reason}, {"advice", verdict.advice}};
}

Json object_of(const BenchRow& row) {
  return {{"sync", row.sync},
          {"algorithm", row.algorithm},
          {"bytes", row.bytes},
          {"time_s", row.time_s},
          {"algbw_gbs", row.algbw_gbs},
          {"busbw_gbs", row.busbw_gbs},
          {"wrong", row.wrong},
          {"skew_s", row.skew_s},
          {"transfer_s", row.transfer_s},
          {"late_rank", or_null(row.late_rank)},
          {"time_p95_s", row.time_p95_s},
          {"time_p99_s", row.time_p99_s},
          {"verdict", object_of(row.verdict)},
          {"bytes_sent", or_null(row.bytes_sent)},
          {"bytes_received", or_null(row.bytes_received)},
          {"messages_sent", or_null(row.messages_sent)}};
}

Json object_of(const ExchangeRow& row) {
  return {{"exchange", row.exchange},
          {"time_s", row.time_s},
          {"skew_s", row.skew_s},
          {"late_rank", or_null(row.late_rank)},
          {"counts_s", row.counts_s},
          {"dispatch_s", row.dispatch_s},
          {"compute_s", row.compute_s},
          {"combine_skew_s", row.combine_skew_s},
          {"combine_s", row.combine_s},
          {"packing_s", row.packing_s},
          {"transfer_s", row.transfer_s()},
          {"wrong", row.wrong},
          {"dropped", row.dropped},
          {"padding", row.padding},
          {"imbalance", row.imbalance},
          {"hot_expert", or_null(row.hot_expert)},
          {"routes_received", row.routes_received},
          {"buffer_bytes", row.buffer_bytes},
          {"logical_bytes", row.logical_bytes},
          {"inside_node_bytes", row.inside_node_bytes},
          {"cross_node_bytes", row.cross_node_bytes},
          {"inside_node_gbs", row.inside_node_gbs},
          {"cross_node_gbs", row.cross_node_gbs},
          {"verdict", object_of(row.verdict)}};
}

Json object_of(const Summary& run, const ExpertSummary& experts) {
  Json json{{"exchange", run.config.text("exchange")},
            {"expert_parallel", run.config.integer("expert-parallel")},
            {"routing", run.config.text("routing")},
            {"imbalance", experts.imbalance},
            {"dropped", experts.dropped},
            {"aux_loss", experts.aux_loss},
            {"z_loss", experts.z_loss},
            {"exchanges", Json::array()}};
  for (const ExchangeRow& row : run.exchanges) {
    Json& entry = json["exchanges"].emplace_back(Json{{"layer", row.layer}, {"pass", row.pass}});
    entry.update(object_of(row));
    entry.erase("wrong");
    entry.erase("verdict");
  }
  return json;
}

Json object_of(const Summary& run, const TrainSummary& train) {
  const std::string attention = run.root.text("attention");
  return {{"sync", run.config.text("sync")},
          {"model", run.config.text("model")},
          {"data", run.environment.text("data")},
          {"parameters", run.root.integer("parameters")},
          {"first_step", train.first_step},
          {"first_step_s", train.first_step_s},
          {"step_s", train.step_s},
          {"samples_per_s", train.samples_per_s},
          {"tokens_per_s", train.tokens_per_s},
          {"mfu", train.mfu},
          {"attention", attention.empty() ? Json() : Json(attention)},
          {"staleness_mean", train.staleness_mean},
          {"staleness_max", train.staleness_max},
          {"step_p95_s", train.step_p95_s},
          {"step_p99_s", train.step_p99_s},
          {"late_rank", or_null(train.late_rank)},
          {"late_s", train.late_s},
          {"verdict", object_of(train.verdict)},
          {"compute_s", train.compute_s},
          {"exposed_s", train.exposed_s},
          {"bubble_s", train.bubble_s},
          {"reused_times", run.root.integer("reused_times") != 0},
          {"launch_s", train.launch_s},
          {"staging_s", train.staging_s},
          {"skew_s", train.skew_s},
          {"transfer_s", train.transfer_s},
          {"algbw_gbs", train.algbw_gbs},
          {"bytes_sent_per_step", train.bytes_sent_per_step},
          {"recording_share", train.recording_share},
          {"pss_bytes", train.pss_bytes > 0 ? Json(train.pss_bytes) : Json()},
          {"memory_bytes", train.memory.total()},
          {"fits", train.fits ? Json(*train.fits) : Json()},
          {"checksums", train.checksums},
          {"loss", train.loss},
          {"grad_norm", train.grad_norm}};
}

Json object_of(const Summary& run) {
  Json json{{"command", run.root.text("command")},
            {"kind", run.root.text("kind")},
            {"status", run.root.text("status")},
            {"ranks", run.root.integer("ranks")},
            {"workers", run.root.integer("workers")},
            {"hosts", split(run.environment.text("hosts"), ',').size()},
            {"file", run.path},
            {"device", run.config.text("device")},
            {"transport", run.environment.text("transport")},
            {"ucx_transports", run.environment.text("ucx_transports")},
            {"memory_path", run.environment.text("memory_path")},
            {"oversubscribed", run.shares_cores()},
            {"arithmetic", run.has_arithmetic()},
            {"network", run.config.text("network")},
            {"clock_error_bound_s", run.environment.real("clock_error_bound_s")}};
  if (run.drops >= 0) json.update({{"drops", run.drops}, {"retransmissions", run.retransmissions}});
  if (!run.root.text("error").empty()) json["error"] = run.root.text("error");
  if (run.train) {
    json.update(object_of(run, *run.train));
    if (run.experts) json.update(object_of(run, *run.experts));
    return json;
  }
  Json& rows = json["rows"] = Json::array();
  for (const BenchRow& row : run.bench) rows.push_back(object_of(row));
  for (const ExchangeRow& row : run.exchanges) rows.push_back(object_of(row));
  for (Json& row : rows) {
    if (!run.has_arithmetic()) row["wrong"] = nullptr;
  }
  return json;
}

// A file's name need not be UTF-8.
std::string dump(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

std::string to_json(const Summary& run) { return dump(object_of(run)); }

std::string to_stored_json(const Summary& run) {
  Json json = object_of(run);
  json.erase("file");
  if (const std::string network = run.environment.text("network"); !network.empty()) {
    json["port_bytes_per_s"] = parse_network(network, run.path).port_bytes_per_s;
  }
  json["config"] = object_of(run.config);
  json["environment"] = object_of(run.environment);
  return dump(json);
}

std::string to_json(const Fit& fit, const std::string& source, const std::string& path) {
  Json json{{"file", path},
            {"source", source},
            {"port_bytes_per_s", fit.network.port_bytes_per_s},
            {"latency_s", fit.network.latency_s},
            {"median_error", fit.median_error()},
            {"worst_error", fit.worst_error()},
            {"assumptions", fit.assumptions}};
  for (const FitPoint& point : fit.points) {
    json["points"].push_back({{"bytes", point.bytes},
                              {"inside_node", point.inside_node},
                              {"measured_s", point.measured_s},
                              {"predicted_s", point.predicted_s}});
  }
  return dump(json);
}

std::string to_json(std::span<const VerifiedRow> rows, Collective collective) {
  Json json{{"collective", name_of(collective)}, {"rows", Json::array()}};
  for (const VerifiedRow& row : rows) {
    json["rows"].push_back({{"sync", row.sync},
                            {"ranks", row.ranks},
                            {"fault", row.fault.empty() ? Json() : Json(row.fault)},
                            {"steps", row.counts.steps},
                            {"steps_bound", row.bounds.steps},
                            {"messages", row.counts.messages},
                            {"messages_bound", row.bounds.messages},
                            {"buffers_sent", row.counts.bytes},
                            {"buffers_sent_bound", row.bounds.bytes}});
  }
  return dump(json);
}

std::string to_json(const plan::Answer& answer) {
  Json json{{"kind", "simulated"},
            {"status", "complete"},
            {"ranks", answer.ranks},
            {"batch", answer.batch},
            {"device_memory_bytes",
             answer.device_memory_bytes > 0 ? Json(answer.device_memory_bytes) : Json()}};
  for (const plan::Row& row : answer.rows) {
    const plan::Layout& layout = row.layout;
    json["rows"].push_back({{"data_parallel", layout.replicas()},
                            {"tensor_parallel", layout.tensor},
                            {"pipeline_parallel", layout.pipeline},
                            {"expert_parallel", std::max(1, layout.expert)},
                            {"zero", layout.zero},
                            {"micro_batches", layout.micro_batches},
                            {"recompute", layout.recompute},
                            {"batch_shares", or_null(layout.shares)},
                            {"sync", layout.sync},
                            {"memory_bytes", layout.memory_bytes},
                            {"step_s", row.simulated.step_s},
                            {"reused_times", layout.reuses_times},
                            {"exposed_s", row.simulated.exposed_s},
                            {"bubble_s", row.simulated.bubble_s},
                            {"verdict", object_of(row.simulated.verdict)},
                            {"faster_network_step_s", row.faster_network_s},
                            {"faster_devices_step_s", row.faster_devices_s},
                            {"arguments", row.arguments},
                            {"command", row.command}});
  }
  return dump(json);
}

std::string to_json(const SweepManifest& manifest) {
  constexpr int64_t kVersion = 1;
  Json json{{"format", "synclab-sweep"},
            {"format_version", kVersion},
            {"study", manifest.study},
            {"question", manifest.question},
            {"text", manifest.text}};
  for (const PlannedRun& run : manifest.runs) {
    Json axes = Json::object();
    for (const auto& [key, text] : run.axes) axes[key] = text;
    json["runs"].push_back(
        {{"file", run.file}, {"name", run.name}, {"repeat", run.repeat}, {"axes", axes}});
  }
  return dump(json, 1);
}

std::string to_json(const SweepTally& tally) {
  return dump({{"status", tally.failure_logs.empty() ? "complete" : "failed"},
               {"folder", tally.folder},
               {"runs", tally.runs},
               {"kept", tally.kept},
               {"completed", tally.completed},
               {"failure_logs", tally.failure_logs}});
}

std::string to_json(const Diagnosis& diagnosis) {
  Json json;
  for (const auto& [name, value] : diagnosis.facts) json[name] = value;
  for (const std::vector<std::string>& row : diagnosis.rows) {
    Json& rank = json["by_rank"].emplace_back();
    for (size_t i = 0; i < row.size(); ++i) rank[diagnosis.columns[i]] = row[i];
  }
  json["advice"] = diagnosis.advice;
  return dump(json);
}

std::string to_json(std::span<const moe::Balanced> layers) {
  Json json;
  for (const auto& [layer, slots, rank_loads] : layers) {
    json["layers"].push_back({{"layer", layer}, {"slots", slots}, {"rank_loads", rank_loads}});
  }
  return dump(json);
}

std::string to_json(std::span<const Summary> runs) {
  Json json;
  for (const Summary& run : runs) json["runs"].push_back(object_of(run));
  return dump(json);
}

std::string to_json(std::span<const CatalogueEntry> catalogue) {
  Json json;
  for (const CatalogueEntry& entry : catalogue) {
    json[entry.kind].push_back({{"name", entry.name}, {"description", entry.description}});
  }
  return dump(json);
}

}  // namespace synclab
