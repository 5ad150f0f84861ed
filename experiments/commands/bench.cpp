// `synclab bench`: times backends on bare buffers. The backends take turns within each iteration,
// on the same memory, so that a machine whose speed drifts treats them alike.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "collectives/schedule.h"
#include "comm/control.h"
#include "core/random.h"
#include "core/text.h"
#include "core/units.h"
#include "device/device.h"
#include "experiments/options/coarse_flows.h"
#include "experiments/options/sync_options.h"
#include "runtime/mpi_world.h"
#include "sync/operation_records.h"

namespace synclab {
namespace {

constexpr size_t kMostSizes = 10'000;
constexpr int64_t kLargestBytes = int64_t{1} << 42;

std::vector<int64_t> parse_sizes(std::string_view list) {
  std::vector<int64_t> sizes;
  for (const std::string_view word : split(list, ',')) {
    sizes.push_back(parse_size(word));
    if (sizes.back() % kFloatBytes != 0) {
      refuse("{} is not a whole number of 4-byte floats", in_quotes(word));
    }
  }
  return sizes;
}

// As nccl-tests does, this rounds each size down to whole elements.
std::vector<int64_t> read_size_range(Options& options) {
  options.default_to("min-bytes", "4");
  const int64_t first = options.size("min-bytes", 1);
  options.default_to("max-bytes", std::to_string(std::max<int64_t>(first, 64 << 20)));
  const int64_t last = options.size("max-bytes", std::max(first, kFloatBytes));
  options.default_to("factor", "4");
  const double factor = options.number("factor");
  if (factor < 1.01) refuse("-f: expected a factor of 1.01 or more, not {}", factor);

  std::vector<int64_t> sizes;
  for (int i = 0;; ++i) {
    const double size = static_cast<double>(first) * std::pow(factor, i);
    if (size > static_cast<double>(last)) break;
    const int64_t bytes = static_cast<int64_t>(size) / kFloatBytes * kFloatBytes;
    if (bytes > (sizes.empty() ? 0 : sizes.back())) sizes.push_back(bytes);
  }
  if (sizes.empty()) refuse("-b, -e and -f give no size of 4 bytes or more; raise -b");
  return sizes;
}

// As nccl-tests does, this gives each peer an equal block of whole 16 bytes.
void round_to_blocks(std::vector<int64_t>& sizes, int workers) {
  const int64_t least = int64_t{16} * workers;
  for (int64_t& bytes : sizes) bytes -= bytes % least;
  std::erase(sizes, 0);
  sizes.erase(std::unique(sizes.begin(), sizes.end()), sizes.end());
  if (sizes.empty())
    refuse("an all-to-all on {} workers needs a size of {} bytes or more", workers, least);
}

std::vector<int64_t> read_sizes(Options& options, const SyncSettings& settings) {
  const bool ranged =
      options.given("min-bytes") || options.given("max-bytes") || options.given("factor");
  if (ranged && options.given("sizes")) refuse("give either --sizes or -b, -e and -f, not both");
  auto sizes =
      options.given("sizes") ? options.read("sizes", parse_sizes) : read_size_range(options);
  if (sizes.size() > kMostSizes || std::ranges::max(sizes) > kLargestBytes) {
    refuse("bench takes up to {} sizes of up to {}", kMostSizes, format_size(kLargestBytes));
  }
  if (settings.collective == Collective::all_to_all)
    round_to_blocks(sizes, settings.workers.size());
  std::vector<std::string> words(sizes.size());
  std::ranges::transform(sizes, words.begin(), [](int64_t bytes) { return std::to_string(bytes); });
  options.resolve("sizes", join(words, ","));
  return sizes;
}

struct BenchOptions {
  SyncOptions sync;
  std::vector<int64_t> sizes;
  int64_t iterations = 0;
  int64_t warmup = 0;

  bool is_all_to_all() const { return sync.settings.collective == Collective::all_to_all; }
  int64_t largest_count() const { return std::ranges::max(sizes) / kFloatBytes; }
};

// A benchmark's inputs: small whole numbers, so that their sum is exact in any order and every
// element of every result can be checked. They differ by worker, position and round.
class BenchInputs {
 public:
  BenchInputs(Device& device, int workers, int64_t largest_count, uint64_t seed,
              Collective collective, ElementType wire)
      : device_(device),
        workers_(workers),
        collective_(collective),
        is_narrow_(wire == ElementType::bf16),
        is_scaled_(is_block(wire)),
        table_(device.allocate_floats(kernels::Pattern::kTableSize)),
        wrong_(device.allocate_floats(kernels::blocks(largest_count))),
        sums_(device.allocate_floats(collective == Collective::all_reduce ||
                                             collective == Collective::all_to_all
                                         ? 0
                                         : largest_count)) {
    const Random random(seed, RandomUse::samples);
    const float largest_code =
        wire == ElementType::fp8 ? kernels::Fp8::kLargest : kernels::Int8::kLargest;
    std::vector<float> table(table_.count);
    for (size_t i = 0; i < table.size(); ++i) {
      table[i] = static_cast<float>(random.below(i, is_narrow_ ? 4 : 61));
      if (is_scaled_) table[i] = static_cast<float>(random.below(i, 3) - 1) * largest_code;
    }
    device.upload(std::span(table), table_);
  }

  // Complete when it returns. `owned` is as in AllReduce.
  // What is only copied starts on its owner as the sum, and elsewhere as something that is not.
  void fill(const Buffer& values, int worker, int64_t round, std::span<const Range> owned) {
    if (collective_ == Collective::all_to_all) {
      for (int to = 0; device_.computes() && to < workers_; ++to)
        write(pattern(worker + 5 * to, round), block_of(values, to));
      return device_.synchronize(Stream::compute);
    }
    const bool sums =
        collective_ == Collective::all_reduce || collective_ == Collective::reduce_scatter;
    write(sums ? pattern(worker, round) : kernels::Pattern{table_.floats(), 0, -1}, values);
    if (collective_ != Collective::all_reduce) write(sum(round), sums_.slice({0, values.count}));
    for (const Range& range : owned.first(sums ? 0 : owned.size())) {
      device_.copy(Stream::compute, sums_.slice(range), values.slice(range));
    }
    device_.synchronize(Stream::compute);
  }

  // How many of the elements that this worker should have differ from the sum over all workers.
  int64_t count_wrong(const Buffer& values, int64_t round, std::span<const Range> owned) {
    if (!device_.computes()) return 0;
    const bool scattered = collective_ == Collective::reduce_scatter;
    for (const Range& range : owned.first(scattered ? owned.size() : 0)) {
      device_.copy(Stream::compute, values.slice(range), sums_.slice(range));
    }
    return count_unlike(sum(round), scattered ? sums_.slice({0, values.count}) : values);
  }

  // Likewise from what each worker has sent this one.
  int64_t count_wrong_blocks(const Buffer& received, int worker, int64_t round) {
    int64_t wrong = 0;
    for (int from = 0; device_.computes() && from < workers_; ++from)
      wrong += count_unlike(pattern(from + 5 * worker, round), block_of(received, from));
    return wrong;
  }

 private:
  Buffer block_of(const Buffer& values, int worker) const {
    return values.slice(Range{0, values.count}.part(worker, workers_));
  }

  int64_t count_unlike(const kernels::Pattern& expected, const Buffer& values) {
    const kernels::CountWrong count{expected, values.floats(), wrong_.floats(), values.count};
    device_.launch(Stream::compute, count);
    return static_cast<int64_t>(total(device_, wrong_.slice({0, count.items()})));
  }

  // A value is at most 3 * 60 + 67 + 7, so sums stay below 2^24 on up to 66,000 workers. Sums in
  // bf16 must stay within 256: there a value is at most 3 + 2, and the workers take turns, 51 at a
  // time.
  //
  // A block holds only 0 and its largest size. That is a multiple of the format's largest code,
  // so the scale is a whole number, and exact on up to 12,000 workers.
  kernels::Pattern pattern(int worker, int64_t round) const {
    if (is_scaled_) return {table_.floats(), static_cast<float>(1 + (worker / 2 + round) % 3), 0};
    if (!is_narrow_) {
      return {table_.floats(), static_cast<float>(1 + worker % 3),
              static_cast<float>(1 + worker % 67 + round % 8)};
    }
    if ((worker + round) % ceil_div(workers_, 51) != 0) return {table_.floats(), 0, 0};
    return {table_.floats(), 1, static_cast<float>(1 + (worker / 2 + round) % 2)};
  }

  kernels::Pattern sum(int64_t round) const {
    kernels::Pattern all{table_.floats(), 0, 0};
    for (int worker = 0; worker < workers_; ++worker) {
      all.scale += pattern(worker, round).scale;
      all.shift += pattern(worker, round).shift;
    }
    return all;
  }

  void write(const kernels::Pattern& pattern, const Buffer& values) {
    device_.launch(Stream::compute, kernels::FillPattern{pattern, values.floats(), values.count});
  }

  Device& device_;
  int workers_;
  Collective collective_;
  bool is_narrow_;
  bool is_scaled_;
  Allocation table_;
  Allocation wrong_;
  Allocation sums_;  // for half an all-reduce
};

// The benchmark on one rank.
class BenchRun {
 public:
  BenchRun(const BenchOptions& options, const Rank& rank)
      : options_(options),
        rank_(rank),
        context_(rank.transport.context()),
        workers_(options.sync.settings.workers),
        worker_(workers_.index_of(context_.rank())),
        everyone_(Group::of_first(context_.size())),
        control_(rank.transport),
        arena_(rank.transport.allocate(worker_ < 0 ? 0 : options.largest_count())),
        wire_(allocate_wire(rank.transport, arena_.count, options.sync.settings.wire)),
        received_(options.is_all_to_all() ? rank.transport.allocate(arena_.count) : Buffer{}),
        inputs_(rank.transport.device(), workers_.size(), arena_.count, options.sync.seed,
                options.sync.settings.collective, wire_.type) {}

  void run() {
    rank_.recorder.set("/", {{"workers", int64_t{workers_.size()}}});
    for (int64_t index = 0; index < std::ssize(options_.sizes); ++index) run_size(index);
    rank_.recorder.add_rank(std::nullopt);
  }

 private:
  struct Entrant {
    std::unique_ptr<GradientSync> sync;
    BenchRecord record;
    std::vector<Range> owned{};
  };

  void run_size(int64_t index) {
    const int64_t bytes = options_.sizes[index];
    const Buffer values = arena_.slice({0, worker_ < 0 ? 0 : bytes / kFloatBytes});
    std::vector<Entrant> entrants;
    for (const Backend& backend : options_.sync.chosen) {
      const SyncSetup setup{.workers = workers_,
                            .buckets = {{0, bytes / kFloatBytes}},
                            .gradients = values,
                            .parameters = received_,
                            .wire = wire_};
      entrants.push_back({options_.sync.bind(backend, rank_).make(setup),
                          {.row = rows_++,
                           .rank = context_.rank(),
                           .worker = worker_ < 0 ? 0 : 1,
                           .bytes = bytes,
                           .sync = Label(backend.name)}});
      if (worker_ >= 0) entrants.back().owned = entrants.back().sync->owned(0);
    }
    rank_.recorder.align_clocks();

    const int64_t rounds = options_.warmup + options_.iterations;
    for (int64_t round = 0; round < rounds; ++round) {
      for (size_t turn = 0; turn < entrants.size(); ++turn) {
        Entrant& entrant = entrants[(round + turn) % entrants.size()];
        time_once(entrant, values, round);
        record(entrant, round - options_.warmup);
      }
      work_done_ += work_of(bytes) / static_cast<double>(rounds);
      rank_.progress.update("size", index + 1, std::ssize(options_.sizes), work_done_ / all_work_);
    }
  }

  void time_once(Entrant& entrant, const Buffer& values, int64_t round) {
    auto& [sync, record, owned] = entrant;
    if (worker_ >= 0) inputs_.fill(values, worker_, round, owned);
    const TrafficTotals before = rank_.transport.traffic().totals();
    sync->begin_step(round);
    context_.check_alive();
    control_.barrier(everyone_, "the barrier before an iteration");
    if (starts_by_mpi_) rank_.mpi->barrier();
    options_.sync.lateness.wait(context_, round);

    const double start_s = context_.now_s();
    if (worker_ >= 0) sync->release_gradients(0, true);
    sync->finish_step();
    record.time_s = context_.now_s() - start_s;
    if (uses_own_readings_) record.time_s = sync->times()[0].end_s - sync->times()[0].ready_s;
    record.staging_s = rank_.transport.stager().take_s();
    record.start_s = rank_.recorder.aligned(start_s);

    // Nobody checks, and takes memory bandwidth or a shared core, while another is being timed.
    control_.barrier(everyone_, "the barrier after an iteration");
    if (worker_ >= 0) {
      record.wrong +=
          options_.is_all_to_all()
              ? inputs_.count_wrong_blocks(received_.slice({0, values.count}), worker_, round)
              : inputs_.count_wrong(values, round, owned);
    }
    const char* choice = worker_ >= 0 ? sync->times()[0].choice : nullptr;
    record.algorithm = choice != nullptr ? Label(choice) : record.sync;
    if (!sync->is_counted()) return;
    const TrafficTotals moved = rank_.transport.traffic().totals() - before;
    record.bytes_sent = moved.bytes_sent;
    record.bytes_received = moved.bytes_received;
    record.messages_sent = moved.messages_sent;
  }

  // The warm-up's iterations are negative.
  void record(Entrant& entrant, int64_t iteration) {
    entrant.record.iteration = iteration;
    rank_.recorder.between_steps([&] {
      rank_.recorder.add_messages(entrant.record.row, iteration, iteration >= 0);
      if (iteration < 0) return;
      rank_.recorder.add(entrant.record);
      record_operations(rank_.recorder, *entrant.sync, rank_.recorder.take_operation_ids(1),
                        iteration, entrant.record.sync.text(), false);
    });
    if (iteration >= 0) entrant.record.wrong = 0;
  }

  // For the time left: a fixed cost, and one by the byte.
  static double work_of(int64_t bytes) { return static_cast<double>(bytes) + 64e3; }

  const BenchOptions& options_;
  const Rank& rank_;
  Context& context_;
  const Group& workers_;
  int worker_;
  Group everyone_;
  Control control_;
  Buffer arena_;
  Buffer wire_;
  Buffer received_;  // by an all-to-all, which cannot be in place
  BenchInputs inputs_;
  // In shared memory our barrier lets ranks go further apart than a small operation takes. Only
  // there has all that was sent arrived, so that the transport may stand still.
  bool starts_by_mpi_ = rank_.mpi != nullptr && rank_.transport.maps_all() &&
                        std::ranges::max(gather_values(
                            context_, rank_.mpi->oversubscribed() ? 1 : 0, "start-up")) == 0;
  // An operation reads the clock at both its ends, which there is a fifth of a small one. With
  // nothing to convert or queue around it, those readings time it.
  bool uses_own_readings_ = starts_by_mpi_ && workers_.size() == context_.size() &&
                            options_.sync.settings.wire == ElementType::f32 &&
                            !rank_.transport.device().runs_beside_host();
  int64_t rows_ = 0;
  double work_done_ = 0;
  double all_work_ = std::transform_reduce(options_.sizes.begin(), options_.sizes.end(), 0.0,
                                           std::plus(), work_of);
};

class Bench final : public Experiment {
 public:
  Bench(Options& options, const Backends& backends, int ranks)
      : options_{.sync = read_sync_options(options, backends, ranks),
                 .sizes = read_sizes(options, options_.sync.settings),
                 .iterations = options.integer("iterations", 1, 100'000'000),
                 .warmup = options.integer("warmup", 0, 100'000'000)},
        chunks_grow_(!options.given("chunk")) {
    read_coarse_flows(options, options_.sync, false);
  }

  const SyncOptions& sync() const override { return options_.sync; }

  int64_t memory_bytes(int rank) const override {
    const SyncSettings& settings = options_.sync.settings;
    if (!settings.workers.contains(rank)) return 0;
    const int64_t wire = settings.wire == ElementType::f32
                             ? 0
                             : codec_of(settings.wire).bytes_for(options_.largest_count());
    const int64_t sums = settings.collective == Collective::all_reduce ? 0 : kFloatBytes;
    return options_.largest_count() * (kFloatBytes + sums) + wire;
  }
  int64_t simulation_bytes() const override {
    return simulator_bytes(sync(), sync().settings.workers.size(), simulation_work());
  }
  double simulation_work() const override {
    const SyncOptions& sync = options_.sync;
    const Range buffer{0, options_.largest_count()};
    double most = 0;
    for (const Backend& backend : sync.chosen) {
      most = std::max(most, count_messages(sync, backend, sync.settings.workers, {&buffer, 1},
                                           chunks_grow_ ? SyncOptions::kMostChunks : 0));
    }
    return most;
  }
  std::string memory_advice() const override { return "use smaller sizes or fewer ranks a host"; }
  std::vector<std::string> warnings() const override { return options_.sync.warnings; }
  void run(const Rank& rank) const override { BenchRun(options_, rank).run(); }

 private:
  BenchOptions options_;
  bool chunks_grow_;  // in a simulation
};

}  // namespace

std::unique_ptr<Experiment> make_bench(Options& options, const Backends& backends, int ranks) {
  return std::make_unique<Bench>(options, backends, ranks);
}

}  // namespace synclab
