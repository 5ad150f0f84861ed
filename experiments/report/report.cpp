#include "experiments/report/report.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/text.h"
#include "core/units.h"
#include "experiments/commands/sweep/shell_words.h"
#include "experiments/networks/presets.h"
#include "experiments/options/model_options.h"
#include "experiments/report/json.h"
#include "experiments/report/text_table.h"
#include "network/rates.h"
#include "runtime/policies.h"

namespace synclab {
namespace {

std::string fixed(double value, int decimals) {
  return std::isfinite(value) ? fmt::format("{:.{}f}", value, decimals) : "-";
}

std::string plural(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string workload(const Summary& run) {
  const Facts& config = run.config;
  const std::string data = config.text("data");
  std::string batch = fmt::format("{} samples a step", config.integer("batch"));
  if (run.environment.text("data") != "none") {
    batch = fmt::format("{} x {} tokens a step of {}", config.integer("batch"),
                        config.integer("seq"), data.empty() ? "generated tokens" : data);
  }
  if (run.is_of_library() && run.root.integer("parameters") == 0)
    return printable(fmt::format("{}, {}", config.text("model"), config.text("optimizer")));
  if (config.integer("batch") == 0) batch = "its own batch";
  return printable(fmt::format("{} ({} parameters), {}, {}", config.text("model"),
                               format_count(run.root.integer("parameters")),
                               config.text("optimizer"), batch));
}

std::string backend_name(const Summary& run, const std::string& sync) {
  const Facts& config = run.config;
  std::vector<std::string> traits;
  const auto unless = [&](const char* name, const char* usual) {
    if (const std::string value = config.text(name); !value.empty() && value != usual)
      traits.push_back(value);
  };
  unless("name", config.text("sync").c_str());
  if (sync.starts_with("nccl") && run.models_nccl()) traits.emplace_back("a model");
  if (sync == "ps") {
    traits.push_back(fmt::format("{} {}", config.integer("shards"), config.text("placement")));
    unless("sharding", "bytes");
    if (config.text("consistency") != "backup") unless("consistency", "bsp");
    if (const auto bound = config.all().find("staleness");
        bound != config.all().end() && std::holds_alternative<int64_t>(bound->second))
      traits.back() += fmt::format(" {}", config.integer("staleness"));
    if (const int64_t backups = config.integer("backup-workers"); backups > 0)
      traits.push_back(fmt::format("{} backup worker{}", backups, backups == 1 ? "" : "s"));
    for (const char* flag : {"node-reduce", "site-reduce", "stagger", "priority"}) {
      if (config.integer(flag) != 0) traits.emplace_back(flag);
    }
  }
  if (const int64_t members = config.integer("expert-parallel"); members > 1) {
    traits.push_back(fmt::format("{} exchange on {}", config.text("exchange"), members));
  }
  unless("wire", "fp32");
  unless("compress", "none");
  if (const int64_t steps = config.integer("local-steps"); steps > 1) {
    traits.push_back(fmt::format("{} local steps", steps));
  }
  for (const char* things : {"islands", "fragments"}) {
    if (const int64_t count = config.integer(things); count > 1)
      traits.push_back(fmt::format("{} {}", count, things));
  }
  return printable(traits.empty() ? sync : fmt::format("{} ({})", sync, join(traits, ", ")));
}

std::string name_in_row(const BenchRow& row) {
  return row.algorithm == row.sync ? row.sync : row.sync + ":" + row.algorithm;
}

std::string staleness(const Summary& run) {
  const TrainSummary& train = *run.train;
  return fmt::format("; {:.1f} samples a second, staleness {:.2f} in the mean and at most {}{}",
                     train.samples_per_s, train.staleness_mean, train.staleness_max,
                     train.dropped_share > 0 ? fmt::format(", {:.1f}% of the samples dropped",
                                                           100 * train.dropped_share)
                                             : "");
}

std::string status_line(const Summary& run) {
  const std::string status = run.root.text("status");
  const std::string error = run.root.text("error");
  std::string text = fmt::format("{}: {}", run.path, status);
  if (status == "running") text += " (or killed)";
  if (run.drops >= 0)
    text += fmt::format(", with {} drops and {} retransmissions", run.drops, run.retransmissions);
  if (const std::vector<std::string> lacking = run.fallbacks(); !lacking.empty())
    text +=
        fmt::format("; {} has no {}, so auto did that", run.config.text("sync"), either(lacking));
  if (run.fits() == false) {
    text += fmt::format(", but it DOES NOT FIT: a rank needs {} and a device has {}",
                        format_size(run.memory_bytes()),
                        format_size(run.root.integer("device_memory_bytes")));
  }
  return printable(error.empty() ? text : fmt::format("{} ({})", text, error));
}

std::string sentence(const Verdict& verdict) {
  return printable(fmt::format("{}; {}", verdict.reason, verdict.advice));
}

std::string throughput(const TrainSummary& train) {
  std::string text;
  if (std::isfinite(train.tokens_per_s))
    text = fmt::format("; {} tokens a second", format_count(std::llround(train.tokens_per_s)));
  return std::isfinite(train.mfu) ? fmt::format("{}; MFU {:.1f}%", text, 100 * train.mfu) : text;
}

std::string attention(const Summary& run) {
  const std::string kind = printable(run.root.text("attention"));
  if (kind.empty()) return "";
  const bool varies = kind == "cudnn" || kind.starts_with("cudnn and");
  return fmt::format("; attention: {}{}", kind, varies ? ", whose bits vary from run to run" : "");
}

std::string gpu_times(const Summary& run) {
  if (run.config.text("device") != "cuda" || run.is_of_library()) return "";
  return fmt::format("{}; a step takes the host {} to launch, and has {} of staging copies",
                     attention(run), format_time(run.train->launch_s),
                     format_time(run.train->staging_s));
}

std::string layout(const Summary& run) {
  std::vector<std::string> cuts;
  for (const char* kind : {"tensor", "pipeline", "expert"}) {
    if (const int64_t ways = run.config.integer(fmt::format("{}-parallel", kind)); ways > 1)
      cuts.push_back(fmt::format("{} {}", kind, ways));
  }
  if (run.config.integer("zero") > 0)
    cuts.push_back(fmt::format("ZeRO {}", run.config.integer("zero")));
  if (run.train->bubble_s > 0) cuts.push_back("a bubble of " + format_time(run.train->bubble_s));
  std::string text = cuts.empty() ? "" : "; " + join(cuts, ", ");
  if (run.train->memory.total() > 0)
    text += fmt::format("; {} a rank", format_size(run.train->memory.total()));
  if (run.train->encode_s > 0)
    text += fmt::format("; {} a step to encode and decode", format_time(run.train->encode_s));
  if (!run.train->held_out.empty()) {
    const HeldOutRecord& last = run.train->held_out.back();
    text += fmt::format("; held-out loss {:.4f} after {}", last.loss, format_time(last.time_s));
  }
  if (run.train->first_step > 0) text += fmt::format("; resumed at step {}", run.train->first_step);
  return text + (run.root.integer("reused_times") != 0 ? "; with reused times" : "");
}

TextRow training_row(const Summary& run) {
  const TrainSummary& train = *run.train;
  const double sent = train.bytes_sent_per_step;
  const std::set<std::string> checksums(train.checksums.begin(), train.checksums.end());
  std::string workers = checksums.size() == 1 ? "equal" : "DIFFER";
  if (checksums.empty()) workers = "-";
  return {backend_name(run, run.config.text("sync")),
          std::to_string(train.loss.size()),
          train.loss.empty() || !run.has_arithmetic() || run.is_of_library()
              ? "-"
              : fmt::format("{:.3f} > {:.3f}", train.loss.front(), train.loss.back()),
          format_time(train.step_s),
          format_time(train.step_p95_s),
          format_time(train.step_p99_s),
          format_time(train.compute_s),
          format_time(train.exposed_s),
          format_time(train.skew_s),
          format_time(train.transfer_s),
          std::isnan(sent) ? "-" : format_size(std::llround(sent)),
          workers};
}

// `names` stand before the figures.
TextRow exchange_heads(TextRow names) {
  names.insert(names.end(),
               {"skew", "counts", "dispatch", "experts", "skew", "combine", "packing", "imbalance",
                "dropped", "padding", "in nodes", "GB/s", "across", "GB/s", "buffers"});
  return names;
}

TextRow exchange_cells(TextRow names, const ExchangeRow& row) {
  for (const double time_s : {row.skew_s, row.counts_s, row.dispatch_s, row.compute_s,
                              row.combine_skew_s, row.combine_s, row.packing_s}) {
    names.push_back(format_time(time_s));
  }
  names.insert(names.end(),
               {fixed(row.imbalance, 2), format_count(row.dropped), format_count(row.padding),
                format_size(row.inside_node_bytes), fixed(row.inside_node_gbs, 2),
                format_size(row.cross_node_bytes), fixed(row.cross_node_gbs, 2),
                format_size(std::ranges::max(row.buffer_bytes))});
  return names;
}

constexpr std::string_view kExchangeLegend =
    "Times are the slowest rank's medians; packing lies within dispatch and combine. Bytes are "
    "all\n"
    "ranks' in one dispatch, GB/s a rank's mean, and buffers the largest rank's.\n";

void print_layers(const Summary& run) {
  std::vector<TextRow> rows{exchange_heads({"layer", "pass"})};
  for (const ExchangeRow& row : run.exchanges) {
    rows.push_back(exchange_cells({std::to_string(row.layer), printable(row.pass)}, row));
  }
  const std::vector<double>& imbalance = run.experts->imbalance;
  fmt::print(
      "{}\n{}Routing is {}. The busiest expert has {} times the mean at first and {} at last.\n\n",
      format_table(rows, "><" + std::string(15, '>')), kExchangeLegend,
      printable(run.config.text("routing")), fixed(imbalance.front(), 2),
      fixed(imbalance.back(), 2));
}

void print_exchanges(const Summary& run) {
  const Facts& config = run.config;
  std::vector<TextRow> rows{exchange_heads({"exchange", "wrong"})};
  std::string verdicts;
  for (const ExchangeRow& row : run.exchanges) {
    rows.push_back(exchange_cells(
        {printable(row.exchange), run.has_arithmetic() ? std::to_string(row.wrong) : "N/A"}, row));
    verdicts += fmt::format("{}: {}\n", printable(row.exchange), sentence(row.verdict));
  }
  const auto tokens = config.all().find("tokens");
  const std::string counts = tokens == config.all().end() ? "" : to_text(tokens->second);
  fmt::print(
      "{} tokens a rank of width {} in {}, top {} of {} experts, routing {}, "
      "{}\n{}\n\n{}\n{}\n{}{}\n",
      counts.empty() ? "The trace's" : printable(counts), config.integer("hidden"),
      printable(config.text("wire")) +
          (config.text("dispatch-wire") == "fp8" ? " (fp8 on the way there)" : ""),
      config.integer("top-k"), config.integer("experts"), printable(config.text("routing")),
      plural(config.integer("iterations"), "iteration"), provenance(run),
      format_table(rows, "<" + std::string(16, '>')), kExchangeLegend, verdicts, status_line(run));
}

std::string table_of_operations(const Summary& run) {
  std::vector<TextRow> rows{
      {"operation", "algorithm", "ranks", "size", "calls", "time", "skew", "transfer"}};
  for (const OperationRow& row : run.operations) {
    rows.push_back({printable(row.operation), printable(row.algorithm), std::to_string(row.ranks),
                    format_size(row.bytes), format_count(row.calls), format_time(row.time_s),
                    format_time(row.skew_s), format_time(row.transfer_s)});
  }
  return format_table(rows, "<<>>>>>>");
}

// Runs that share a workload and a setting stand under one heading.
void print_training(std::span<const Summary> runs) {
  const auto heading = [](const Summary& run) { return workload(run) + "\n" + provenance(run); };
  std::vector<TextRow> rows;
  for (size_t i = 0; i < runs.size(); ++i) {
    if (rows.empty()) {
      rows.push_back({"sync", "steps", "loss", "step", "p95", "p99", "compute", "exposed", "skew",
                      "transfer", "sent/step", "weights"});
    }
    rows.push_back(training_row(runs[i]));
    if (i + 1 < runs.size() && heading(runs[i + 1]) == heading(runs[i])) continue;
    fmt::print("{}\n\n{}\n", heading(runs[i]), format_table(rows, "<>>>>>>>>>>>"));
    rows.clear();
  }
  if (runs.size() == 1 && !runs[0].exchanges.empty() && !runs[0].train->loss.empty())
    print_layers(runs[0]);
  if (runs.size() == 1 && !runs[0].operations.empty())
    fmt::print("{}\n", table_of_operations(runs[0]));
  const bool compares_policies = std::ranges::any_of(runs, &Summary::is_out_of_step);
  for (const Summary& run : runs) {
    fmt::print("{}{}{}{}{}\n  {}\n", status_line(run), layout(run), throughput(*run.train),
               gpu_times(run), compares_policies ? staleness(run) : "",
               sentence(run.train->verdict));
  }
}

// nccl-tests' columns in its order, then ours. The verdicts are on the largest size.
void print_bench(const Summary& run) {
  std::vector<TextRow> rows{{"#", "size", "count", "type", "redop", "root", "time", "algbw",
                             "busbw", "#wrong", "sync", "p95", "p99", "skew", "bound"},
                            {"#", "(B)", "(elements)", "", "", "", "(us)", "(GB/s)", "(GB/s)", "",
                             "", "(us)", "(us)", "(us)", ""}};
  const std::string collective = run.config.text("collective");
  std::string verdicts;
  for (const BenchRow& row : run.bench) {
    rows.push_back(
        {"", std::to_string(row.bytes), std::to_string(row.bytes / kFloatBytes), "float",
         collective.empty() || collective.find("reduce") != std::string::npos ? "sum" : "none",
         collective == "broadcast" ? "0" : "-1", fixed(row.time_s * 1e6, 2),
         fixed(row.algbw_gbs, 3), fixed(row.busbw_gbs, 3),
         run.has_arithmetic() ? std::to_string(row.wrong) : "N/A", printable(name_in_row(row)),
         fixed(row.time_p95_s * 1e6, 1), fixed(row.time_p99_s * 1e6, 1), fixed(row.skew_s * 1e6, 2),
         row.verdict.bound});
    if (row.bytes != std::ranges::max(run.bench, {}, &BenchRow::bytes).bytes) continue;
    verdicts += fmt::format("# {} at {}: {}\n", backend_name(run, name_in_row(row)),
                            format_size(row.bytes), sentence(row.verdict));
  }
  fmt::print("# {}\n# {} {}; time is the slowest rank's median over {}\n#\n{}#\n{}# {}\n",
             provenance(run), collective.empty() ? "all-reduce" : printable(collective),
             collective == "all-to-all" ? "out of place" : "in place",
             plural(run.config.integer("iterations"), "iteration"),
             format_table(rows, "<>>>>>>>>>>>>>>"), verdicts, status_line(run));
}

void print_bench_comparison(std::span<const Summary> runs) {
  std::vector<TextRow> rows{{"sync", "kind", "workers", "size", "time", "verdict"}};
  for (const Summary& run : runs) {
    for (const BenchRow& row : run.bench) {
      rows.push_back({backend_name(run, name_in_row(row)),
                      printable(run.root.text("kind") + " " + run.config.text("network")),
                      std::to_string(run.root.integer("workers")), format_size(row.bytes),
                      format_time(row.time_s), printable(row.verdict.reason)});
    }
  }
  fmt::print("{}\n", format_table(rows, "<<>>><"));
  for (const Summary& run : runs) fmt::print("{}\n", status_line(run));
}

}  // namespace

std::string provenance(const Summary& run) {
  const Facts& environment = run.environment;
  const int64_t ranks = run.root.integer("ranks");
  std::string text = fmt::format("{} on {}", run.root.text("kind"), plural(ranks, "rank"));
  if (const int64_t workers = run.root.integer("workers"); workers != ranks) {
    text += fmt::format(" ({})", plural(workers, "worker"));
  }
  if (const std::string network = run.config.text("network");
      !network.empty() && run.root.text("kind") != "measured") {
    text += " of network " + network;
    if (const std::string settings = run.config.text("set"); !settings.empty())
      text += " with " + settings;
  } else if (ranks > 1) {
    const std::string lanes = environment.text("ucx_transports");
    text += fmt::format(" over {} ({}{}{})", environment.text("transport"),
                        environment.text("memory_path"), lanes.empty() ? "" : "; ", lanes);
  }
  text += "; " + environment.text("device");
  if (run.models_nccl()) text += "; nccl is " + environment.text("nccl");
  if (run.root.integer("coarse_flows") != 0) text += "; with coarse flows";
  if (run.shares_cores()) {
    text += "; more ranks than cores, so times include waits for a core";
  }
  return printable(text);
}

void print_summary(const Summary& run, bool json) {
  if (json) {
    fmt::print("{}\n", to_json(run));
  } else if (run.root.text("command") == "exchange") {
    print_exchanges(run);
  } else if (run.root.text("command") == "library") {
    fmt::print(
        "A program's calls of the library, by all its ranks; times are medians\n{}\n\n{}\n{}\n",
        provenance(run), table_of_operations(run), status_line(run));
  } else {
    run.train ? print_training({&run, 1}) : print_bench(run);
  }
  if (json || run.root.text("status") != "complete") return;
  fmt::print("{}For the critical path and what would shorten it: synclab explain {}\n",
             run.bench.empty() ? "  " : "# ", printable(sweep::shell_line({run.path})));
}

void print_comparison(std::span<const Summary> runs, bool json) {
  if (json) {
    fmt::print("{}\n", to_json(runs));
  } else if (std::ranges::all_of(runs, [](const Summary& run) { return run.train.has_value(); })) {
    print_training(runs);
  } else if (std::ranges::all_of(
                 runs, [](const Summary& run) { return run.root.text("command") == "bench"; })) {
    print_bench_comparison(runs);
  } else {
    for (const Summary& run : runs) print_summary(run, false);
  }
}

void print_fit(const Fit& fit, const std::string& source, const std::string& path, bool json) {
  if (json) {
    fmt::print("{}\n", to_json(fit, source, path));
    return;
  }
  std::vector<TextRow> rows{{"size", "measured", "fitted", "error", ""}};
  for (const FitPoint& point : fit.points) {
    rows.push_back({format_size(point.bytes), format_time(point.measured_s),
                    format_time(point.predicted_s), fmt::format("{:+.1f}%", 100 * point.error()),
                    point.operation.empty()
                        ? plural(point.ranks, "rank") + (point.inside_node ? " inside a node" : "")
                        : point.operation});
  }
  fmt::print("{}\n\n{}\nThe fit errs by {:.1f}% in the median and {:.1f}% at worst.\n", source,
             format_table(rows, ">>>><"), 100 * fit.median_error(), 100 * fit.worst_error());
  for (const std::string& assumption : fit.assumptions) fmt::print("Note: {}.\n", assumption);
  fmt::print("\n{}:\n{}", printable(path), to_ini(fit.network));
}

void print_ports(const ShapedRun& run, bool json) {
  if (json) return fmt::print("{}\n", to_json(run));
  std::vector<TextRow> rows{
      {"node", "ranks", "rate", "sent", "of rate", "received", "of rate", "drops", "resent"}};
  for (const ShapedPort& port : run.ports) {
    const KernelCounts& counts = port.counts;
    const auto share = [&](int64_t bytes) {
      return fmt::format("{:.0f}%", 100 * run.share_of(port, bytes));
    };
    std::string ranks = std::to_string(port.ranks[0]);
    if (port.ranks.size() > 1) ranks += fmt::format("-{}", port.ranks.back());
    if (port.ranks[0] >= run.workers) ranks += " (serving)";
    rows.push_back({std::to_string(port.node), ranks, format_rate(port.bytes_per_s),
                    format_size(counts.sent_bytes), share(counts.sent_bytes),
                    format_size(counts.received_bytes), share(counts.received_bytes),
                    format_count(counts.drops + counts.uplink_drops),
                    format_count(counts.retransmissions)});
  }
  fmt::print("\nWhat the shaped ports carried in {}, with headers and start-up:\n{}",
             format_time(run.time_s), format_table(rows, "><>>>>>>>"));
}

void print_diagnosis(const Diagnosis& diagnosis, bool json) {
  if (json) {
    fmt::print("{}\n", to_json(diagnosis));
    return;
  }
  std::vector<TextRow> facts;
  facts.reserve(diagnosis.facts.size());
  for (const auto& [name, value] : diagnosis.facts) facts.push_back({name, value});
  std::vector<TextRow> ranks = diagnosis.rows;
  ranks.insert(ranks.begin(), diagnosis.columns);
  fmt::print("{}\n{}\n", format_table(facts, "<<"),
             format_table(ranks, std::string(diagnosis.columns.size(), '<')));
  for (const std::string& advice : diagnosis.advice) fmt::print("- {}\n", advice);
  if (diagnosis.advice.empty()) fmt::print("Nothing to change.\n");
}

void print_catalogue(const Backends& backends, bool json) {
  std::vector<CatalogueEntry> entries;
  for (const Backend& backend : backends)
    entries.push_back({"sync", backend.name, backend.description});
  for (const ExchangeKind& exchange : standard_exchanges())
    entries.push_back({"exchange", std::string(exchange.name), std::string(exchange.description)});
  for (const PolicyKind& policy : standard_policies())
    entries.push_back({"consistency", std::string(policy.name), std::string(policy.description)});
  for (const auto& [name, description] : model_presets())
    entries.push_back({"model", name, description});
  for (const auto& [name, description] : network_presets())
    entries.push_back({"network", name, description});
  entries.push_back({"transport", "ucx", "UCX's UCP API: shared memory, TCP, InfiniBand"});
  entries.push_back({"transport", "mpi", "MPI's point-to-point messages and shared windows"});
  entries.push_back({"device", "cpu", "vector instructions and threads"});
  entries.push_back({"device", "cuda", "NVIDIA GPUs, with cuBLAS"});
  entries.push_back({"device", "modelled", "no arithmetic; times from a profile"});
  if (json) {
    fmt::print("{}\n", to_json(entries));
    return;
  }
  std::vector<TextRow> rows;
  rows.reserve(entries.size());
  for (const auto& [kind, name, description] : entries)
    rows.push_back({"--" + kind, name, description});
  fmt::print("{}", format_table(rows, "<<<"));
}

}  // namespace synclab
