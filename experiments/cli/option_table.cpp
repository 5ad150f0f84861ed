#include "experiments/cli/option_table.h"

#include <algorithm>
#include <array>

#include "core/text.h"

namespace synclab {
namespace {

constexpr auto kCommands = std::to_array<CommandSpec>({
    {"train", "", "train a model, and time how its gradients are synced"},
    {"bench", "", "time all-reduce or another collective on buffers of several sizes"},
    {"exchange", "", "time the token exchange of a mixture of experts"},
    {"simulate", "-np N --network NETWORK train|bench|exchange [options]",
     "run train, bench or exchange on a simulated cluster"},
    {"shape",
     "-np N --network NETWORK (train|bench|exchange|calibrate [options] | [options] -- COMMAND...)",
     "run real ranks on this machine, over links that the kernel slows"},
    {"sweep", "STUDY.ini [options] [-- arguments for mpirun or srun]",
     "run every combination of the options in a study file"},
    {"calibrate", "", "describe your own network or device for the simulator"},
    {"verify", "", "prove a collective algorithm correct, and count what it sends"},
    {"balance", "", "place experts on ranks so that the ranks' loads are even"},
    {"plan", "", "rank the ways to train a model on a network by their simulated step time"},
    {"show", "FILE.h5...", "print a run's summary, or compare several runs"},
    {"explain", "FILE.h5 [options]",
     "divide a run's step along its critical path, and simulate what would shorten it"},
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
    {"config", 0, "FILE", "", kLaunched, "read options from this INI file; the command line overrides it"},
    {"out", 0, "FILE|DIR", "", "train bench exchange calibrate balance sweep", "the HDF5 result file to write (default: a new name under runs/)"},
    {"overwrite", 0, "", "", "train bench exchange calibrate balance", "replace the output if it exists already"},
    {"json", 0, "", "", "train bench exchange balance show list doctor calibrate verify sweep plan shape explain", "print one JSON object instead of a table"},
    {"name", 0, "TEXT", "", kRuns, "the label of this run in plots and tables (default: the backend's name)"},
    {"seed", 0, "N", "1", kRuns, "the random seed of the initial weights, the samples, --jitter and ECMP routing"},
    {"transport", 0, "ucx|mpi", "ucx", kLaunched, "the library that carries the messages of synclab's own backends", OptionGroup::devices},
    {"mapped", 0, "on|off", "on", kLaunched, "let the ranks of one node sum directly in each other's memory, without messages", OptionGroup::devices},
    {"device", 0, "auto|cpu|cuda|modelled", "auto", kLaunched, "where to compute; auto uses GPUs if every worker has one, and modelled does no arithmetic but takes the time that it would need", OptionGroup::devices},
    {"gpu-path", 0, "auto|direct|ipc|staged", "auto", kLaunched, "how data in GPU memory is sent: by UCX (direct), by CUDA IPC within a node (ipc), or through host memory (staged)", OptionGroup::devices},
    {"require", 0, "rdma,gpu-direct", "", kLaunched, "refuse to start if these features are missing, instead of using a slower path", OptionGroup::devices},
    {"threads", 0, "N", "", kLaunched, "CPU threads for each rank (default: its share of the cores)", OptionGroup::devices},
    {"timeout", 0, "TIME", "60s", kLaunched, "fail after this long without progress; a simulation has no limit unless you give one", OptionGroup::devices},
    {"ranks-per-node", 0, "N", "", "train bench exchange doctor calibrate verify", "treat every N consecutive ranks as one node (default: as in --network, or else the real hosts)", OptionGroup::network},
    {"network", 0, "NETWORK", "", "train bench exchange doctor calibrate plan shape explain", "a preset such as h100 (see `synclab list`), an INI file, or a port rate such as 200mbit; under mpirun it slows nothing, and only says which ranks share a node, rack or site", OptionGroup::network},
    {"set", 0, "KEY=VALUE", "", "train bench exchange doctor calibrate plan shape explain", "change one key of the network, such as port-rate=25gbit; can be repeated", OptionGroup::network},
    {"coarse-flows", 0, "auto|on|off", "auto", kSyncs, "simulate each bucket as one flow instead of message by message; auto does so for large training runs where the error is small", OptionGroup::simulator},
    {"trace", 0, "", "", kRuns, "record the times of every message in the result file"},
    {"from", 0, "LOG", "", "calibrate", "fit to this all-reduce log of nccl-tests; can be repeated (default: time the ranks)", OptionGroup::calibration},
    {"device-profile", 0, "", "", "calibrate", "time this rank's GPU or CPU instead of the network, and write a device profile", OptionGroup::calibration},
    {"delay", 0, "RANK:TIME,...", "", kRuns, "make these ranks late by this time in every step or iteration, such as 3:10ms", OptionGroup::stragglers},
    {"jitter", 0, "TIME", "0", kRuns, "make every worker late by a random time with this mean", OptionGroup::stragglers},

    {"sync", 0, "NAME", "", "train bench verify", "the backend that sums the gradients: ring, tree, ps, auto, mpi, nccl or another from `synclab list` (default: ring; rings for islands on nodes with several ports)", OptionGroup::communication},
    {"chunk", 0, "SIZE", "", kSyncs, "the largest message that synclab's own backends send (default: 512K; 8M on GPUs; less on slow networks)", OptionGroup::communication},
    {"wire", 0, "fp32|bf16|fixed64|fp8|int8", "fp32", "train bench exchange plan", "the number format of the values that are sent", OptionGroup::communication},
    {"compress", 0, "none|topk:SHARE|powersgd:RANK", "none", "train", "compress the gradients, with error feedback: send their largest values (topk:0.01) or low-rank factors (powersgd:4)", OptionGroup::communication},
    {"placement", 0, "colocated|dedicated|hybrid", "colocated", kSyncs, "where the parameter servers run: on the workers (colocated), on ranks of their own (dedicated), or on both (hybrid)", OptionGroup::server},
    {"shards", 0, "N", "", kSyncs, "the number of parameter servers; under hybrid placement, of the dedicated ones (default: every rank; 1 if dedicated or hybrid)", OptionGroup::server},
    {"server-ranks", 0, "RANK,...", "", kSyncs, "the ranks of the servers that --shards counts (default: evenly spread; the last ranks if dedicated or hybrid)", OptionGroup::server},
    {"spread-servers", 0, "", "", kSyncs, "put the dedicated servers on different nodes, so that they do not share a port", OptionGroup::server},
    {"sharding", 0, "bytes|tensor", "bytes", kSyncs, "split every bucket evenly over the servers (bytes), or give each server whole tensors (tensor)", OptionGroup::server},
    {"node-reduce", 0, "", "", kSyncs, "sum the gradients inside each node first, so that a node pushes and pulls only once", OptionGroup::server},
    {"site-reduce", 0, "", "", kSyncs, "sum the gradients inside each site of --network first, so that a site pushes and pulls only once", OptionGroup::server},
    {"stagger", 0, "", "", kSyncs, "have the workers push to each server in turn, not all at once (incast)", OptionGroup::server},
    {"priority", 0, "", "", "train", "send the first layers first, and start the next forward pass as soon as they are back", OptionGroup::server},
    {"consistency", 0, "NAME", "bsp", "train", "when servers apply gradients: bsp (synchronous), ssp (bounded staleness), async, backup, or a policy of your own", OptionGroup::server},
    {"staleness", 0, "N", "", "train", "under ssp, how many updates a worker's parameters may lag behind (default: 2)", OptionGroup::server},
    {"backup-workers", 0, "N", "", "train", "finish each step without the gradients of its N slowest workers (default: 0; 1 under --consistency backup)", OptionGroup::server},
    {"server-device", 0, "auto|cpu", "auto", kSyncs, "whether a dedicated server uses its GPU if it has one (auto), or always the CPU", OptionGroup::server},
    {"mpi-call", 0, "blocking|nonblocking", "blocking", kRuns, "which call the mpi backend or exchange makes; the nonblocking one, such as MPI_Iallreduce, can overlap with computation", OptionGroup::communication},

    {"model", 0, "PRESET|FILE|DIR", "", "train exchange plan", "a preset (see `synclab list`), a Hugging Face config.json or folder, or a CSV table of layers (default: tiny)", OptionGroup::training},
    {"layers", 0, "N", "", kPlanned, "the number of layers (default: the model's)", OptionGroup::training},
    {"data", 0, "FILE|DIR", "", "train", "the training data: a token file, or text, in which each byte is a token (default: generated tokens)", OptionGroup::training},
    {"steps", 0, "N", "100", "train", "the number of training steps", OptionGroup::training},
    {"batch", 0, "N", "", kPlanned, "the global batch size: sequences in a step, over all workers (default: 16, and at least one for each replica; for a table of layers, 32 for each worker, or as recorded)", OptionGroup::training},
    {"seq", 0, "N", "128", kPlanned, "the sequence length, in tokens", OptionGroup::training},
    {"micro-batches", 0, "N", "1", "train", "split each replica's batch into N parts, to save memory or to fill a pipeline", OptionGroup::parallelism},
    {"precision", 0, "fp32|tf32|bf16", "fp32", kPlanned, "the precision of the computation: bf16 is mixed precision, and tf32 needs a GPU", OptionGroup::training},
    {"optimizer", 0, "sgd|adamw", "adamw", kPlanned, "the optimiser", OptionGroup::training},
    {"lr", 0, "X", "", "train", "the learning rate (default: 0.05 for sgd, the model's own for adamw)", OptionGroup::training},
    {"weight-decay", 0, "X", "", "train", "decoupled weight decay (default: 0.01 for adamw, else 0)", OptionGroup::training},
    {"clip", 0, "X", "0", "train", "clip the gradient to this norm; 0 does not clip", OptionGroup::training},
    {"local-steps", 0, "N", "1", "train", "local SGD: take N steps without syncing, then average the parameters", OptionGroup::local_sgd},
    {"islands", 0, "N", "", "train", "split the workers into N groups; each syncs inside every step, and with the others every --local-steps (default: one for each site, or else for each replica)", OptionGroup::local_sgd},
    {"outer-lr", 0, "X", "1", "train", "the learning rate of DiLoCo's outer optimiser", OptionGroup::local_sgd},
    {"outer-momentum", 0, "X", "0", "train", "the Nesterov momentum of DiLoCo's outer optimiser", OptionGroup::local_sgd},
    {"fragments", 0, "N", "1", "train", "streaming DiLoCo: sync the model in N parts, at different steps", OptionGroup::local_sgd},
    {"fragment-delay", 0, "STEPS", "0", "train", "streaming DiLoCo: keep training for this many steps while a part is sent", OptionGroup::local_sgd},
    {"eval-every", 0, "N", "0", "train", "compute the held-out (validation) loss every N steps, on the last 5% of --data; 0 never does", OptionGroup::training},
    {"eval-batches", 0, "N", "8", "train", "the number of batches in each held-out loss", OptionGroup::training},
    {"bucket", 0, "SIZE|tensor", "", "train", "sync gradients in buckets of this size, or each tensor alone (default: 1/8 of the model, at most 25M; for an imported script, as recorded)", OptionGroup::communication},
    {"batch-shares", 0, "N,...", "", "train", "split the batch over the replicas in these proportions, for devices of unequal speed (default: equal)", OptionGroup::parallelism},
    {"tensor-parallel", 0, "N", "1", "train", "split each weight matrix over N workers", OptionGroup::parallelism},
    {"pipeline-parallel", 0, "N", "1", "train", "split the layers into N pipeline stages, with the 1F1B schedule", OptionGroup::parallelism},
    {"zero", 0, "0|1|2|3", "", kPlanned, "the ZeRO stage: shard the optimiser's state (1), also the gradients (2), also the parameters (3) (default: 0)", OptionGroup::parallelism},
    {"fsdp", 0, "", "", kPlanned, "the same as --zero 3", OptionGroup::parallelism},
    {"recompute", 0, "", "", "train", "activation checkpointing: keep only each block's input, and recompute the rest in the backward pass", OptionGroup::parallelism},
    {"progress-thread", 0, "auto|on|off", "auto", "train", "on CPUs, use a second thread to communicate during matrix products; auto does so if --threads leaves a core free", OptionGroup::communication},
    {"reuse-times", 0, "auto|on|groups|off", "auto", "train", "simulate only the first blocks of the model, and reuse their times for the rest; auto does so for large runs where the error is small; groups times only the first expert-parallel group", OptionGroup::simulator},
    {"device-memory", 0, "SIZE", "", "plan", "the memory of each device, into which a layout must fit (default: the network's, or no limit)", OptionGroup::parallelism},
    {"checkpoint", 0, "DIR", "", "train", "write checkpoints into this folder, which all hosts must share", OptionGroup::checkpoints},
    {"checkpoint-every", 0, "N", "", "train", "write a checkpoint every N steps, and after the last (default: 100, rounded up to a multiple of --local-steps)", OptionGroup::checkpoints},
    {"resume", 0, "", "", "train", "continue from the latest complete checkpoint, if there is one", OptionGroup::checkpoints},
    {"save", 0, "DIR", "", "train", "write the trained model into this folder in Hugging Face's format; all hosts must share it", OptionGroup::checkpoints},

    {"exchange", 0, "NAME", "direct", "train exchange plan", "how tokens are sent to their experts: direct, hierarchical, low-latency or another from `synclab list`", OptionGroup::experts},
    {"dispatch-wire", 0, "same|fp8", "same", kExperts, "the number format of tokens on their way to the experts; same is the format of the way back", OptionGroup::experts},
    {"tokens", 0, "N,...", "", "exchange", "the number of tokens on each rank, or a list with one number for each rank (default: 1024, or the trace's)", OptionGroup::benchmarks},
    {"hidden", 0, "N", "", "exchange", "the hidden size: the number of values in a token (default: the model's)", OptionGroup::benchmarks},
    {"experts", 0, "N", "", "train exchange balance", "the number of experts in a layer (default: the model's, or the routing file's)", OptionGroup::experts},
    {"top-k", 0, "N", "", kExperts, "the number of experts that each token goes to (default: the model's)", OptionGroup::experts},
    {"groups", 0, "N", "", "train exchange balance", "split the experts into N groups of consecutive experts (default: the model's, or 1)", OptionGroup::experts},
    {"top-groups", 0, "N", "", kExperts, "the number of --groups from which one token may choose its experts (default: the model's, or all)", OptionGroup::experts},
    {"routing", 0, "learned|uniform|balanced|zipf:S|FILE", "", "train exchange plan", "how tokens choose experts: by the model's router (learned), by a distribution, or from a file of loads or a Megatron trace (default: learned; uniform on a modelled device)", OptionGroup::experts},
    {"routing-stages", 0, "N", "1", "train exchange plan", "the number of pipeline stages in the job that wrote the Megatron trace", OptionGroup::experts},
    {"capacity-factor", 0, "X", "0", kExperts, "an expert takes at most X times its even share of a rank's tokens, and drops the rest; 0 drops nothing", OptionGroup::experts},
    {"drop", 0, "weight|position", "weight", kExperts, "which tokens a full expert drops: those with the lowest router weight, or the last ones", OptionGroup::experts},
    {"expert-placement", 0, "FILE", "", kExperts, "place experts on ranks as this file from `synclab balance` says (default: in order)", OptionGroup::experts},
    {"trace-routes", 0, "", "", kExperts, "record the experts and ranks of every token in the result file", OptionGroup::experts},
    {"expert-parallel", 0, "N", "", "train", "spread one set of experts over N workers (default: as many as possible; 1 if workers are not in step)", OptionGroup::experts},
    {"exchange-parts", 0, "N", "1", "train", "split each micro-batch into N parts, so that one is sent while another is computed", OptionGroup::experts},
    {"expert-width", 0, "N", "", "train", "the inner width of an expert's feed-forward network (default: the model's)", OptionGroup::experts},
    {"shared-experts", 0, "N", "", "train", "the number of extra experts that every token passes through (default: the model's)", OptionGroup::experts},
    {"dense-layers", 0, "N", "", "train", "the number of layers at the start of the model that have no experts (default: the model's)", OptionGroup::experts},
    {"scoring", 0, "softmax|sigmoid", "", "train", "the function that turns the router's logits into scores (default: the model's)", OptionGroup::experts},
    {"normalise", 0, "on|off", "", "train", "scale each token's router weights to add up to 1, before --route-scale (default: the model's; off for a preset with --top-k 1)", OptionGroup::experts},
    {"route-scale", 0, "X", "", "train", "multiply all router weights by X (default: the model's)", OptionGroup::experts},
    {"aux-loss", 0, "X", "", "train", "the coefficient of the auxiliary load-balancing loss (default: the model's)", OptionGroup::experts},
    {"z-loss", 0, "X", "", "train", "the coefficient of the router z-loss, which keeps its logits small (default: the model's)", OptionGroup::experts},
    {"bias-rate", 0, "X", "", "train", "how far each step moves the router's load-balancing biases (default: the model's; 0 if workers are not in step)", OptionGroup::experts},

    {"loads", 0, "FILE", "", "balance", "the tokens that each expert received: a result file, a CSV file with the columns layer, expert and tokens, or a dump from SGLang", OptionGroup::balancing},
    {"slots", 0, "N", "", "balance", "the number of copies of experts that all ranks hold together; spare slots replicate busy experts (default: the fewest that hold all experts)", OptionGroup::balancing},
    {"nodes", 0, "N", "1", "balance", "the number of nodes; each of the --groups is kept inside one node", OptionGroup::balancing},
    {"ranks", 0, "N|FIRST:LAST", "", "verify balance plan", "the number of ranks", OptionGroup::network},
    {"collective", 0, "all-reduce|reduce-scatter|all-gather|broadcast|all-to-all", "all-reduce", "bench verify", "the collective operation", OptionGroup::benchmarks},
    {"sizes", 0, "SIZE,...", "", "bench", "the buffer sizes to time, instead of the range of -b, -e and -f", OptionGroup::benchmarks},
    {"min-bytes", 'b', "SIZE", "", "bench", "the first buffer size of a range (default: 4)", OptionGroup::benchmarks},
    {"max-bytes", 'e', "SIZE", "", "bench", "the last buffer size of the range (default: 64M, or the first if that is more)", OptionGroup::benchmarks},
    {"factor", 'f', "X", "", "bench", "multiply the size by X from one row to the next (default: 4)", OptionGroup::benchmarks},
    {"iterations", 'n', "N", "20", "bench exchange", "the number of timed iterations for each row; a simulated exchange skips those that would be identical", OptionGroup::benchmarks},
    {"warmup", 'w', "N", "5", "bench exchange", "the number of untimed iterations before those; a simulated exchange skips them", OptionGroup::benchmarks},

    {"launcher", 0, "mpirun|srun|shape|simulate", "", "sweep", "what starts each run (default: the study's, or mpirun)", OptionGroup::sweeps},
    {"hostfile", 0, "FILE", "", "sweep", "the hosts for mpirun or srun (default: the study's, or the launcher's)", OptionGroup::sweeps},
    {"repeats", 0, "N", "", "sweep", "how often to run each combination (default: the study's, or 1)", OptionGroup::sweeps},
    {"time-limit", 0, "TIME", "", "sweep", "stop a run after this long, and go on with the next (default: the study's, or no limit)", OptionGroup::sweeps},
    {"jobs", 0, "N", "", "sweep", "the most cores that simulated runs use side by side (default: all)", OptionGroup::sweeps},
    {"dry-run", 0, "", "", "sweep", "check the study and print its commands, without running them", OptionGroup::sweeps},
    {"slurm", 0, "FILE", "", "sweep", "check the study and write a Slurm batch script that runs it", OptionGroup::sweeps},
});
// clang-format on

template <class Spec>
const Spec* find_by_name(std::span<const Spec> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &Spec::name);
  return found == table.end() ? nullptr : &*found;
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

}  // namespace synclab
