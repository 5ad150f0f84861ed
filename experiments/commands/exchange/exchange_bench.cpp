// `synclab exchange`: times a dispatch and its combine, and checks every token that comes back. The
// exchanges take turns within each iteration, on the same memory and the same routes.
#include <algorithm>
#include <deque>

#include "comm/control.h"
#include "core/host.h"
#include "core/units.h"
#include "experiments/commands/exchange/exchange_workload.h"
#include "experiments/commands/exchange/token_check.h"
#include "experiments/options/sync_options.h"
#include "moe/layer/recording.h"

namespace synclab {
namespace {

constexpr int64_t kHostBytesPerRoute = 140;  // of the lists and tables of one exchange

struct ExchangeOptions {
  SyncOptions run;
  ExchangeWorkload workload;
  int64_t iterations = 0;
  int64_t warmup = 0;
  std::vector<moe::ExchangePlan> paths;  // by exchange

  std::span<const ExchangeKind> exchanges() const { return workload.options().exchanges; }
  const moe::ExchangeShape& shape() const { return paths[0].shape(); }

  // Of the arrays that the exchanges share.
  std::vector<int64_t> rows(int rank) const {
    std::vector<int64_t> most;
    for (const moe::ExchangePlan& each : paths) {
      const std::vector<int64_t> rows = each.rows(rank);
      most.resize(std::max(most.size(), rows.size()));
      std::transform(rows.begin(), rows.end(), most.begin(), most.begin(), std::ranges::max);
    }
    return most;
  }

  int64_t host_bytes(int rank) const {
    int64_t routes = 0;
    for (const moe::ExchangePlan& each : paths) {
      routes +=
          each.hop(0).pads ? each.rows(rank)[0] : each.hops() * shape().tokens * shape().top_k;
    }
    return routes * kHostBytesPerRoute;
  }
};

// Collective.
std::vector<Buffer> agree_and_allocate(const ExchangeOptions& options, Transport& transport) {
  uint64_t checksum = 0;
  for (const moe::ExchangePlan& each : options.paths) checksum += each.checksum();
  moe::require_same_paths(transport.context(), checksum);
  return moe::allocate_arrays(transport, options.shape(), options.rows(transport.rank()));
}

// The benchmark on one rank.
class ExchangeRun {
 public:
  ExchangeRun(const ExchangeOptions& options, const Rank& rank)
      : options_(options),
        workload_(options.workload),
        rank_(rank),
        context_(rank.transport.context()),
        me_(context_.rank()),
        everyone_(options.run.settings.workers),
        control_(rank.transport),
        arrays_(agree_and_allocate(options, rank.transport)),
        x_(rank.transport.device().allocate_floats(options.shape().tokens * options.shape().width)),
        y_(rank.transport.device().allocate_floats(x_.count)),
        check_(rank.transport.device(), options.shape(), me_, options.run.seed) {
    for (size_t i = 0; i < options.paths.size(); ++i) {
      const ExchangeKind& kind = options.exchanges()[i];
      const AllToAllContext site{rank.transport, rank.mpi, everyone_, options.shape().unit_bytes(),
                                 options.run.settings.mpi_call};
      moe::DispatchPipeline& pipeline = conveyors_.emplace_back(
          rank.transport, everyone_, kind.is_library() ? kind.make_library(site) : nullptr);
      entrants_.push_back({&pipeline,
                           std::make_unique<moe::Exchange>(pipeline, options.paths[i], arrays_),
                           {.row = static_cast<int64_t>(i),
                            .buffer_bytes = options.paths[i].bytes(me_),
                            .exchange = Label(kind.name)}});
    }
    routes_.emplace(conveyors_[0].planner());
  }

  void run() {
    rank_.recorder.set("/", {{"workers", int64_t{everyone_.size()}}});
    rank_.recorder.align_clocks();
    const int64_t rounds = options_.warmup + options_.iterations;
    for (int64_t round = 0; round < rounds; ++round) {
      const int64_t iteration = round - options_.warmup;  // the warm-up's are negative
      route(static_cast<int>(std::max<int64_t>(iteration, 0) % workload_.patterns()));
      // In a random order, since each finds the caches as the one before has left them.
      const Random order = Random(options_.run.seed, RandomUse::event_order).branch(round);
      std::ranges::sort(entrants_, {}, [&](const Entrant& e) { return order.bits(e.record.row); });
      for (size_t turn = 0; turn < entrants_.size(); ++turn) {
        Entrant& entrant = entrants_[turn];
        time_once(entrant, round);
        rank_.recorder.between_steps([&] { record(entrant, iteration, turn == 0); });
      }
      rank_.progress.update("iteration", round + 1, rounds,
                            static_cast<double>(round + 1) / static_cast<double>(rounds));
    }
    rank_.recorder.add_rank(std::nullopt);
  }

 private:
  struct Entrant {
    moe::DispatchPipeline* pipeline;
    std::unique_ptr<moe::Exchange> exchange;
    ExchangeRecord record;
  };

  const moe::Placement& placement() const { return workload_.placement(pattern_); }

  void route(int pattern) {
    if (std::exchange(pattern_, pattern) == pattern) return;
    workload_.route(pattern, me_, choices_, *routes_);
    if (rank_.transport.device().computes()) on_host_ = routes_->download_routes();
  }

  // No barrier stands between the dispatch and the combine.
  void time_once(Entrant& entrant, int64_t round) {
    auto& [pipeline, exchange, record] = entrant;
    const Range mine{0, choices_.tokens() * options_.shape().width};
    const auto wait = [&, pipeline = pipeline](int64_t ticket, const char* operation) {
      pipeline->wait(ticket, [operation] { return operation; });
    };
    context_.enter("the token exchange", round);
    check_.fill(x_.slice(mine), ++turns_);
    context_.check_alive();
    control_.barrier(everyone_, "the barrier before an iteration");
    options_.run.lateness.wait(context_, round);

    wait(exchange->dispatch(routes_->all(), x_.slice(mine)), "the dispatch");
    exchange->decode_rows();
    check_.run_experts(*exchange, placement());
    record.compute_s = context_.now_s() - exchange->dispatch_times().end_s;
    wait(exchange->combine(y_.slice(mine)), "the combine");

    // Nobody checks, and takes memory bandwidth or a shared core, while another is being timed.
    control_.barrier(everyone_, "the barrier after an iteration");
    record.wrong += check_.count_wrong(y_.slice(mine), turns_, on_host_, placement());
  }

  void record(Entrant& entrant, int64_t iteration, bool with_routing) {
    Recorder& recorder = rank_.recorder;
    ExchangeRecord& record = entrant.record;
    recorder.add_messages(record.row, iteration, iteration >= 0);
    if (iteration < 0) return;
    moe::describe(*entrant.exchange, placement(), recorder, record);
    record.id = moe::exchange_id(turns_, 0, 1);
    record.step = iteration;
    record.layer = workload_.layer(pattern_);
    record.tokens = choices_.tokens();
    record.dropped = routes_->dropped();
    recorder.add(record);
    record.wrong = 0;

    if (!with_routing) return;
    const moe::Occasion occasion{iteration, workload_.layer(pattern_), everyone_, placement()};
    moe::record_loads(recorder, occasion, routes_->by_expert(), everyone_.size());
    if (!workload_.options().traces_routes) return;
    const int64_t first_token = workload_.tokens(pattern_, me_).begin;
    for (const RouteRecord& each : moe::route_records(occasion, me_, first_token, *routes_)) {
      recorder.add(each);
    }
  }

  const ExchangeOptions& options_;
  const ExchangeWorkload& workload_;
  const Rank& rank_;
  Context& context_;
  int me_;
  const Group& everyone_;
  Control control_;
  std::vector<Buffer> arrays_;
  Allocation x_;
  Allocation y_;
  TokenCheck check_;
  std::deque<moe::DispatchPipeline> conveyors_;
  std::vector<Entrant> entrants_;

  int pattern_ = -1;
  moe::Choices choices_;
  std::optional<moe::Routes> routes_;
  std::vector<moe::Route> on_host_;  // for the check
  int64_t turns_ = 0;
};

class ExchangeBench final : public Experiment {
 public:
  ExchangeBench(Options& options, const SyncOptions& run, int ranks)
      : options_{run, ExchangeWorkload(options, ranks, run.seed)},
        is_simulated_(to_text(options.resolved().at("transport")) == "sim"),
        dispatches_in_fp8_(options.choice("dispatch-wire") == "fp8") {
    if (run.settings.wire == ElementType::fixed64) {
      refuse("--wire: tokens travel in fp32 or bf16; fixed64 is for gradients");
    }
    if (is_block(run.settings.wire))
      refuse(
          "--wire: results are summed on their way back, in fp32 or bf16; for the way there, use "
          "--dispatch-wire fp8");
    if (is_simulated_) {  // where doing the same again would only take the same time again
      const int different = run.lateness.mean_jitter_s > 0 ? 20 : options_.workload.patterns();
      options.default_to("iterations", std::to_string(std::min(different, 20)));
      options.default_to("warmup", "0");
    }
    options_.iterations = options.integer("iterations", 1, 100'000'000);
    options_.warmup = options.integer("warmup", 0, 100'000'000);
  }

  void lay_out(const std::vector<int>& nodes) override {
    const auto patterns =
        static_cast<int>(std::min<int64_t>(options_.workload.patterns(), options_.iterations));
    moe::ExchangeShape shape = options_.workload.shape(patterns, nodes, sync().settings.wire);
    shape.dispatches_in_fp8 = dispatches_in_fp8_;
    for (const ExchangeKind& kind : exchanges()) options_.paths.emplace_back(kind.algorithm, shape);

    int64_t bytes = 0;
    for (int rank = 0; is_simulated_ && rank < shape.members(); ++rank)
      bytes += options_.host_bytes(rank);
    if (const int64_t available = available_memory_bytes(); bytes > available) {
      refuse("simulating these routes needs about {} of memory, but {} is available; {}",
             format_size(bytes), format_size(available), memory_advice());
    }
  }

  const SyncOptions& sync() const override { return options_.run; }
  std::span<const ExchangeKind> exchanges() const override { return options_.exchanges(); }

  int64_t memory_bytes(int rank) const override {
    const moe::ExchangeShape& shape = options_.shape();
    int64_t bytes = 2 * shape.tokens * shape.width * kFloatBytes + options_.host_bytes(rank);
    for (const int64_t rows : options_.rows(rank)) bytes += rows * shape.room_bytes();
    return bytes;
  }

  double simulation_work() const override {
    const moe::ExchangeShape& shape = options_.shape();
    const double members = shape.members();
    return members * (4 * members + static_cast<double>(shape.tokens) / 16);
  }

  std::string memory_advice() const override {
    const bool reserves = std::ranges::any_of(
        options_.paths, [](const moe::ExchangePlan& paths) { return paths.hop(0).reserves; });
    return reserves ? "lower --tokens or --hidden, or set a --capacity-factor, which bounds the "
                      "room that padded and low-latency reserve"
                    : "lower --tokens or --hidden, or use --wire bf16";
  }

  std::vector<std::string> warnings() const override {
    std::vector<std::string> notes = options_.workload.notes();
    if (const int patterns = options_.workload.patterns(); patterns > options_.iterations) {
      notes.push_back(
          fmt::format("--routing holds {} layers and steps, of which -n {} replays the first",
                      patterns, options_.iterations));
    }
    return notes;
  }

  void run(const Rank& rank) const override { ExchangeRun(options_, rank).run(); }

 private:
  ExchangeOptions options_;
  bool is_simulated_;
  bool dispatches_in_fp8_;
};

}  // namespace

std::unique_ptr<Experiment> make_exchange_bench(Options& options, int ranks) {
  return std::make_unique<ExchangeBench>(options, read_run_options(options, ranks), ranks);
}

}  // namespace synclab
