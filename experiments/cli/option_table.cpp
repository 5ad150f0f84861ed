#include "experiments/cli/option_table.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "core/text.h"

namespace synclab {
namespace {

constexpr auto kCommands = std::to_array<CommandSpec>({
    {"train", "", "train a model, syncing its gradients through a backend"},
    {"bench", "", "time backends on buffers of several sizes, checking every result"},
    {"exchange", "", "time the ways of sending tokens to their experts, checking every token"},
    {"simulate", "-np N --network NETWORK train|bench|exchange [options]",
     "run on simulated ranks, in virtual time"},
    {"shape",
     "-np N --network NETWORK (train|bench|exchange|calibrate [options] | [options] -- COMMAND...)",
     "run real ranks, or any program as torchrun would, over links that the kernel slows"},
    {"sweep", "STUDY.ini [options] [-- arguments for mpirun or srun]",
     "run every point of a study that its folder lacks"},
    {"calibrate", "",
     "fit a network description to these ranks or to nccl-tests logs, or a device's profile"},
    {"verify", "", "prove an algorithm's plans right, and count what they send"},
    {"balance", "", "place and replicate experts by their recorded loads"},
    {"plan", "", "rank the ways to train a model on a network by their simulated step time"},
    {"show", "FILE.h5...", "print a run's summary, or compare several runs"},
    {"doctor", "", "say which devices, transports and limits this launch has, and what to change"},
    {"list", "",
     "list the backends, exchanges, policies, models, networks, transports and devices"},
});

constexpr std::string_view kRuns = "train bench exchange";
constexpr std::string_view kSyncs = "train bench";
constexpr std::string_view kExperts = "train exchange";
constexpr std::string_view kPlanned = "train plan";
constexpr std::string_view kLaunched = "train bench exchange doctor calibrate";

// clang-format off
constexpr auto kOptions = std::to_array<OptionSpec>({
    {"config", 0, "FILE", "", kLaunched, "an INI file of options; the command line wins"},
    {"out", 0, "FILE|DIR", "", "train bench exchange calibrate balance sweep", "the result file, calibrate's INI file, balance's placement, or a sweep's folder (default: for an experiment a new name under runs/; for sweep the study's name there)"},
    {"overwrite", 0, "", "", "train bench exchange calibrate balance", "replace the result file, or a saved model, if it exists"},
    {"json", 0, "", "", "train bench exchange balance show list doctor calibrate verify sweep plan shape", "print one JSON object instead of a table"},
    {"name", 0, "TEXT", "", kRuns, "what plots and tables call this run (default: the backend's name)"},
    {"seed", 0, "N", "1", kRuns, "decides the weights, the samples, the jitter and ECMP's paths"},
    {"transport", 0, "ucx|mpi", "ucx", kLaunched, "what carries the messages of our backends"},
    {"mapped", 0, "on|off", "on", kLaunched, "reduce straight from the memory of ranks on one node"},
    {"device", 0, "auto|cpu|cuda|modelled", "auto", kLaunched, "where arithmetic runs; auto takes GPUs if all workers have one"},
    {"gpu-path", 0, "auto|direct|ipc|staged", "auto", kLaunched, "how device memory travels"},
    {"require", 0, "rdma,gpu-direct", "", kLaunched, "stop rather than fall back from these"},
    {"threads", 0, "N", "", kLaunched, "CPU threads a rank (default: its share of its cores)"},
    {"timeout", 0, "TIME", "60s", kLaunched, "fail after waiting this long with no progress; a simulation does only if this is given"},
    {"ranks-per-node", 0, "N", "", "train bench exchange doctor calibrate verify", "treat each N consecutive ranks as a node (default: the network's, or hosts; in verify several, even and uneven)"},
    {"network", 0, "NETWORK", "", "train bench exchange doctor calibrate plan shape", "a preset, an INI file or a rate such as 200mbit"},
    {"set", 0, "KEY=VALUE", "", "train bench exchange doctor calibrate plan shape", "override a key of the network; any number of times"},
    {"coarse-flows", 0, "auto|on|off", "auto", kSyncs, "simulate: carry each bucket as one flow, not message by message; auto does so for large training runs where it is safe"},
    {"trace", 0, "", "", kRuns, "record each message"},
    {"from", 0, "LOG", "", "calibrate", "an nccl-tests all-reduce log; any number of times (default: time the ranks)"},
    {"device-profile", 0, "", "", "calibrate", "time this rank's GPU or CPU instead, and write its profile"},
    {"delay", 0, "RANK:TIME,...", "", kRuns, "these ranks arrive late at each step or iteration"},
    {"jitter", 0, "TIME", "0", kRuns, "every worker arrives late by a random time with this mean"},

    {"sync", 0, "NAME", "", "train bench verify", "the backend (see `synclab list`); a comma list in bench and verify (default: ring; in verify every algorithm)"},
    {"chunk", 0, "SIZE", "", kSyncs, "the largest message of our backends (default: 512K; 8M on GPUs; less on slow networks)"},
    {"wire", 0, "fp32|bf16|fixed64|fp8|int8", "fp32", "train bench exchange plan", "the number format in which values travel"},
    {"compress", 0, "none|topk:SHARE|powersgd:RANK", "none", "train", "send only the largest values, or matrices of low rank, and feed the error back"},
    {"placement", 0, "colocated|dedicated|hybrid", "colocated", kSyncs, "ps: whether workers serve, spare ranks, or both"},
    {"shards", 0, "N", "", kSyncs, "ps: servers; if dedicated or hybrid, the ranks that only serve (default: every rank; 1 if dedicated or hybrid)"},
    {"server-ranks", 0, "RANK,...", "", kSyncs, "ps: which ranks those are (default: evenly spread; the last if dedicated or hybrid)"},
    {"spread-servers", 0, "", "", kSyncs, "ps: the ranks that only serve are spread over the nodes"},
    {"sharding", 0, "bytes|tensor", "bytes", kSyncs, "ps: spread every bucket over all shards, or keep tensors whole"},
    {"node-reduce", 0, "", "", kSyncs, "ps: sum inside each node before pushing, and share one pull"},
    {"site-reduce", 0, "", "", kSyncs, "ps: sum inside each site of --network before pushing, and share one pull"},
    {"stagger", 0, "", "", kSyncs, "ps: workers take turns at each server"},
    {"priority", 0, "", "", "train", "ps: the first layers travel first, and the next forward pass starts on them"},
    {"consistency", 0, "NAME", "bsp", "train", "ps: the servers' policy: bsp, ssp, async, backup or your own (see `synclab list`)"},
    {"staleness", 0, "N", "", "train", "ssp: the most updates that a gradient's parameters may lack (default: 2)"},
    {"backup-workers", 0, "N", "", "train", "ps: each step drops its last N gradients; this turns bsp into backup (default: 1 under backup)"},
    {"server-device", 0, "auto|cpu", "auto", kSyncs, "ps: whether dedicated servers use a GPU where they have one"},
    {"mpi-call", 0, "blocking|nonblocking", "blocking", kRuns, "mpi: the blocking collective, or its MPI_I form, which overlaps"},

    {"model", 0, "PRESET|FILE|DIR", "", "train exchange plan", "see `synclab list`; or a Hugging Face config.json or folder; or for train a CSV of layers (default: tiny; in exchange the shape of olmoe; none in plan)"},
    {"layers", 0, "N", "", kPlanned, "the number of layers (default: the model's)"},
    {"data", 0, "FILE|DIR", "", "train", "a token file, or text, read as byte tokens (default: generated tokens)"},
    {"steps", 0, "N", "100", "train", "optimiser steps"},
    {"batch", 0, "N", "", kPlanned, "sequences a step over all workers (default: 16, or one a replica if that is more; for a table of layers 32 a worker, or as recorded; in plan two a rank, and at least 16)"},
    {"seq", 0, "N", "128", kPlanned, "tokens a sequence"},
    {"micro-batches", 0, "N", "1", "train", "parts in which a worker computes its share of a batch"},
    {"precision", 0, "fp32|tf32|bf16", "fp32", kPlanned, "bf16: of activations and working weights; tf32: of products on a GPU"},
    {"optimizer", 0, "sgd|adamw", "adamw", kPlanned, "the optimiser"},
    {"lr", 0, "X", "", "train", "learning rate (default: 0.05 for sgd, the model's own for adamw)"},
    {"weight-decay", 0, "X", "", "train", "decoupled weight decay (default: 0.01 for adamw, else 0)"},
    {"clip", 0, "X", "0", "train", "the largest gradient norm; 0 does not clip"},
    {"local-steps", 0, "N", "1", "train", "steps that each worker takes alone before parameters are averaged"},
    {"islands", 0, "N", "", "train", "DiLoCo: groups of workers that sync every step inside (default: each site, or else each replica)"},
    {"outer-lr", 0, "X", "1", "train", "DiLoCo: the learning rate of the outer optimiser"},
    {"outer-momentum", 0, "X", "0", "train", "DiLoCo: its Nesterov momentum"},
    {"fragments", 0, "N", "1", "train", "DiLoCo: parts of the model, which are synced in turn"},
    {"fragment-delay", 0, "STEPS", "0", "train", "DiLoCo: steps that go on while a part travels"},
    {"eval-every", 0, "N", "0", "train", "steps from one held-out loss to the next; it keeps the last twentieth of --data from training; 0 for none"},
    {"eval-batches", 0, "N", "8", "train", "batches in each held-out loss"},
    {"bucket", 0, "SIZE|tensor", "", "train", "gradients an operation (default: 1/8 of the model, at most 25M; or as recorded)"},
    {"batch-shares", 0, "N,...", "", "train", "each replica's share of the batch, for devices of unequal speed (default: equal)"},
    {"tensor-parallel", 0, "N", "1", "train", "workers that share out each matrix"},
    {"pipeline-parallel", 0, "N", "1", "train", "workers that share out the layers, as stages of a 1F1B pipeline"},
    {"zero", 0, "0|1|2|3", "", kPlanned, "replicas shard the optimiser's state (1), gradients too (2), and parameters too (3) (default: 0; in plan any)"},
    {"fsdp", 0, "", "", kPlanned, "the same as --zero 3"},
    {"recompute", 0, "", "", "train", "keep only each block's input, and compute the rest again in backward"},
    {"progress-thread", 0, "auto|on|off", "auto", "train", "on CPUs, a thread sums gradients during products; auto where --threads leaves a core to spare"},
    {"reuse-times", 0, "auto|on|groups|off", "auto", "train", "simulate: time each kind of block once, and leave out its later messages; auto does so for large runs where it is safe; groups times only the first expert-parallel group"},
    {"device-memory", 0, "SIZE", "", "plan", "of each device (default: the network's, or no limit)"},
    {"checkpoint", 0, "DIR", "", "train", "write checkpoints there, the last at the end; all hosts must share it"},
    {"checkpoint-every", 0, "N", "", "train", "steps from one to the next (default: 100, rounded up to a multiple of --local-steps)"},
    {"resume", 0, "", "", "train", "go on from the latest whole checkpoint, if there is one"},
    {"save", 0, "DIR", "", "train", "write the trained model there for Hugging Face; all hosts must share it"},

    {"exchange", 0, "NAME", "direct", "train exchange plan", "experts: how tokens travel (see `synclab list`); a comma list in exchange"},
    {"dispatch-wire", 0, "same|fp8", "same", kExperts, "experts: the format of tokens on their way there; same is that of the way back"},
    {"tokens", 0, "N,...", "", "exchange", "tokens a rank, or one count for each rank (default: 1024, or a trace's)"},
    {"hidden", 0, "N", "", "exchange", "the width of a token (default: the model's)"},
    {"experts", 0, "N", "", "train exchange balance", "experts: how many a layer has (default: the model's, or the file's)"},
    {"top-k", 0, "N", "", kExperts, "experts: how many a token takes (default: the model's)"},
    {"groups", 0, "N", "", "train exchange balance", "experts: groups of consecutive ones (default: the model's, or 1)"},
    {"top-groups", 0, "N", "", kExperts, "experts: the groups that a token may use (default: the model's, or all)"},
    {"routing", 0, "learned|uniform|balanced|zipf:S|FILE", "", "train exchange plan", "experts: the router, or what stands in for it; FILE holds loads or a Megatron trace (default: learned in training with arithmetic, else uniform)"},
    {"routing-stages", 0, "N", "1", "train exchange plan", "experts: the pipeline stages of the job that wrote a Megatron trace"},
    {"capacity-factor", 0, "X", "0", kExperts, "experts: each takes this times an even share from a rank; 0 drops nothing"},
    {"drop", 0, "weight|position", "weight", kExperts, "experts: a full one drops the lowest weights, or the last tokens"},
    {"expert-placement", 0, "FILE", "", kExperts, "experts: where they are, from `synclab balance` (default: in order)"},
    {"trace-routes", 0, "", "", kExperts, "experts: record each token's experts and ranks"},
    {"expert-parallel", 0, "N", "", "train", "experts: workers that share one set (default: as many as can; 1 if workers are not in step)"},
    {"exchange-parts", 0, "N", "1", "train", "experts: split a batch, so that one part travels while another computes"},
    {"expert-width", 0, "N", "", "train", "experts: their inner width (default: the model's)"},
    {"shared-experts", 0, "N", "", "train", "experts: further ones that every token passes through (default: the model's)"},
    {"dense-layers", 0, "N", "", "train", "experts: the first layers have none (default: the model's)"},
    {"scoring", 0, "softmax|sigmoid", "", "train", "experts: the router's scores (default: the model's)"},
    {"normalise", 0, "on|off", "", "train", "experts: whether a token's weights add up to the scale (default: the model's; off for a preset with --top-k 1)"},
    {"route-scale", 0, "X", "", "train", "experts: the factor on all weights (default: the model's)"},
    {"aux-loss", 0, "X", "", "train", "experts: the coefficient of the loss that balances them (default: the model's)"},
    {"z-loss", 0, "X", "", "train", "experts: the coefficient of the loss that keeps logits small (default: the model's)"},
    {"bias-rate", 0, "X", "", "train", "experts: a step's change of the biases that balance them (default: the model's; 0 if workers are not in step)"},

    {"loads", 0, "FILE", "", "balance", "a result file, a CSV with the columns layer, expert and tokens, or a dump of SGLang's"},
    {"slots", 0, "N", "", "balance", "places for experts over all ranks; spare ones take replicas (default: the fewest)"},
    {"nodes", 0, "N", "1", "balance", "keep each of the --groups inside one of this many nodes"},
    {"ranks", 0, "N|FIRST:LAST", "", "verify balance plan", "the number of ranks; verify takes a range (default: in verify 1:64)"},
    {"collective", 0, "all-reduce|reduce-scatter|all-gather|broadcast|all-to-all", "all-reduce", "bench verify", "the operation"},
    {"sizes", 0, "SIZE,...", "", "bench", "buffer sizes, in place of -b, -e and -f"},
    {"min-bytes", 'b', "SIZE", "", "bench", "the first size (default: 4)"},
    {"max-bytes", 'e', "SIZE", "", "bench", "the largest size (default: 64M, or the first if that is more)"},
    {"factor", 'f', "X", "", "bench", "from one size to the next (default: 4)"},
    {"iterations", 'n', "N", "20", "bench exchange", "timed iterations for each size and backend; a simulated exchange takes only as many as differ"},
    {"warmup", 'w', "N", "5", "bench exchange", "untimed iterations before them; a simulated exchange has none"},

    {"launcher", 0, "mpirun|srun|shape|simulate", "", "sweep", "what starts each run (default: the study's, or mpirun)"},
    {"hostfile", 0, "FILE", "", "sweep", "the hosts, for mpirun or srun (default: the study's, or the launcher's)"},
    {"repeats", 0, "N", "", "sweep", "runs of each point (default: the study's, or 1)"},
    {"time-limit", 0, "TIME", "", "sweep", "give up a run after this long, and go on (default: the study's, or never)"},
    {"jobs", 0, "N", "", "sweep", "the most cores that simulated runs use side by side (default: all)"},
    {"dry-run", 0, "", "", "sweep", "check the study and print the commands that it would run"},
    {"slurm", 0, "FILE", "", "sweep", "check the study and write a batch script that runs it"},
});
// clang-format on

constexpr const char* kStudyHelp = R"(
A study is an INI file of an experiment's options. Any of them may hold a list or a range:

  command = train
  launcher = simulate
  repeats = 3
  model = vgg16
  network = 1gbit, 10gbit
  workers = 2..32 x2         # or ranks; dedicated servers come on top of workers

  [case ring]
  sync = ring

  [case servers]
  sync = ps
  placement = dedicated
  shards = 1, workers/2

  [exclude]
  workers = 32
  shards = 1
)";

template <class Spec>
const Spec* find_by_name(std::span<const Spec> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &Spec::name);
  return found == table.end() ? nullptr : &*found;
}

std::string program_help() {
  std::string text =
      "synclab compares parameter servers and collectives on real models.\n\n"
      "usage: [mpirun -np N] synclab COMMAND [options]\n\n";
  for (const CommandSpec& command : kCommands) {
    text += fmt::format("  {:<11}{}\n", command.name, command.help);
  }
  return text + "\n`synclab COMMAND --help` lists its options; `synclab --version` the build.\n";
}

}  // namespace

bool OptionSpec::applies_to(std::string_view command) const {
  const auto names = split(commands, ' ');
  return std::ranges::find(names, command) != names.end();
}

bool OptionSpec::takes_a_file() const {
  return value == "NETWORK" || value.find("FILE") != std::string_view::npos;
}

std::span<const CommandSpec> command_table() { return kCommands; }
std::span<const OptionSpec> option_table() { return kOptions; }

const CommandSpec* find_command(std::string_view name) {
  return find_by_name(command_table(), name);
}
const OptionSpec* find_option(std::string_view name) { return find_by_name(option_table(), name); }

const OptionSpec* find_key(std::string_view name_or_letter) {
  for (const OptionSpec& option : kOptions) {
    if (name_or_letter.size() == 1 && name_or_letter[0] == option.letter) return &option;
  }
  return find_option(name_or_letter);
}

std::string help_text(std::string_view command) {
  const CommandSpec* spec = find_command(command);
  if (spec == nullptr) return program_help();
  std::string text = fmt::format("synclab {}: {}\n\nusage: synclab {} {}\n\n", command, spec->help,
                                 command, spec->arguments.empty() ? "[options]" : spec->arguments);
  for (const OptionSpec& option : kOptions) {
    if (!option.applies_to(command)) continue;
    const std::string letter = option.letter == 0 ? "" : fmt::format("-{}, ", option.letter);
    text += fmt::format(
        "  {:<32}  {}{}\n", fmt::format("{}--{} {}", letter, option.name, option.value),
        option.help, option.fallback.empty() ? "" : fmt::format(" (default: {})", option.fallback));
  }
  if (command == "sweep") return text + kStudyHelp;
  if (!find_option("config")->applies_to(command)) return text;
  return text + "\nSizes take K, M and G (powers of 1,024); times take us, ms, s, min and h.\n";
}

}  // namespace synclab
