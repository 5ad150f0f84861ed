#include "experiments/cli/help.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "core/host.h"
#include "core/text.h"
#include "experiments/cli/option_table.h"

namespace synclab {
namespace {

constexpr std::string_view kExperimentCommands = "Run an experiment";
constexpr std::string_view kNetworkCommands = "Run it on another network";
constexpr std::string_view kResultCommands = "Compare runs";
constexpr std::string_view kOtherCommands = "Other commands";

struct HelpPage {
  std::string_view command;
  std::string_view listed_under = kOtherCommands;  // in the program's help
  std::string_view usage;  // a line for each form; "" for that of the command table
  std::string_view about;
  std::string_view example;  // the tests run it
  std::string_view common;   // the options that come first, separated by blanks
};

// clang-format off
constexpr auto kHelpPages = std::to_array<HelpPage>({
    {"train", kExperimentCommands, "[mpirun -np N] synclab train [options]",
     "Train a model, and sync its gradients through a parameter server or a collective. It prints the time of a step, how much of that is communication, and the bottleneck, and writes all its measurements to an HDF5 file.",
     "mpirun -np 2 synclab train --sync ps --steps 20 --out runs/ps.h5",
     "sync model steps batch seq data out overwrite json"},
    {"bench", kExperimentCommands, "[mpirun -np N] synclab bench [options]",
     "Time all-reduce or another collective on buffers of several sizes, with no model, as nccl-tests does. Several backends take turns, and every result is checked.",
     "mpirun -np 2 synclab bench --sync ps,ring,mpi --sizes 1K,1M",
     "sync sizes collective iterations out overwrite json"},
    {"exchange", kExperimentCommands, "[mpirun -np N] synclab exchange [options]",
     "Time the all-to-all of a mixture of experts (MoE): sending tokens to their experts (dispatch) and the results back (combine). Several exchanges take turns, and every token is checked.",
     "mpirun -np 2 synclab exchange --exchange direct,mpi --tokens 64",
     "exchange model tokens routing iterations out overwrite json"},
    {"simulate", kNetworkCommands, "",
     "Run an experiment on a simulated cluster of up to 4,096 ranks, in one process. It takes the options of that experiment too: see `synclab train --help`.",
     "synclab simulate -np 16 --network ethernet-10g train --model resnet50 --sync ps --steps 3",
     "network set coarse-flows reuse-times"},
    {"shape", kNetworkCommands, "synclab shape -np N --network NETWORK train|bench|exchange|calibrate [options]\n"
                                "synclab shape -np N --network NETWORK [options] -- COMMAND...",
     "Run real ranks on this machine, over TCP links whose rates the Linux kernel limits. It needs no root. An experiment takes its own options too: see `synclab train --help`. A COMMAND after -- is started once for each rank, as torchrun would start it.",
     "synclab shape -np 2 --network 200mbit bench --sync ps,ring --sizes 256K -n 3",
     "network set json"},
    {"sweep", kResultCommands, "",
     "Run every combination of the options in a study file, and keep the results in one folder. Started again, it runs only what is missing. `synclab-plot report DIR` draws the figures.",
     "synclab sweep study.ini --out runs/study",
     "out dry-run"},
    {"show", kResultCommands, "",
     "Print the summary of a result file again, or compare several runs in one table.",
     "synclab show runs/ring.h5 runs/ps.h5",
     "json"},
    {"explain", kResultCommands, "",
     "Say why a run took as long as it did. It divides a step along its critical path, then simulates changes to the run, and lists each with what it gains.",
     "synclab explain runs/ps.h5",
     "json"},
    {"plan", kResultCommands, "synclab plan --model MODEL --network NETWORK --ranks N [options]",
     "Find the fastest way to train a model on a cluster. It simulates the combinations of data, tensor, pipeline and expert parallelism and ZeRO that fit in memory, and prints each with its command, the fastest first.",
     "synclab plan --model tiny --network ethernet-100g --ranks 4",
     "model network ranks batch seq precision device-memory json"},
    {"calibrate", kOtherCommands, "mpirun -np N synclab calibrate --out FILE.ini [options]\n"
                                  "synclab calibrate --from LOG --out FILE.ini [options]\n"
                                  "synclab calibrate --device-profile --out FILE.ini [options]",
     "Write a description of your network, for `synclab simulate --network FILE.ini`. It fits latency and bandwidth to messages between the ranks, or to logs of nccl-tests.",
     "mpirun -np 2 synclab calibrate --out runs/network.ini",
     "out from device-profile overwrite json"},
    {"verify", kOtherCommands, "",
     "Prove that a collective algorithm gives every rank the right result and cannot deadlock. It also counts the steps, messages and bytes, beside their lower bounds.",
     "synclab verify --sync ring,halving --ranks 16",
     "sync ranks collective json"},
    {"balance", kOtherCommands, "synclab balance --loads FILE --ranks N [options]",
     "Place the experts of a mixture of experts on ranks, and replicate the busiest, so that all ranks get about as many tokens. `synclab train --expert-placement` reads the result.",
     "synclab balance --loads runs/moe.h5 --ranks 2 --slots 10",
     "loads ranks slots out overwrite json"},
    {"doctor", kOtherCommands, "[mpirun -np N] synclab doctor [options]",
     "Print the host, cores, device, transports and memory limits of each rank, and what to change. Start it with the launcher and the options of the run that you plan.",
     "mpirun -np 2 synclab doctor",
     "device transport json"},
    {"list", kOtherCommands, "",
     "List the names that --sync, --exchange, --consistency, --model, --network, --transport and --device accept.",
     "synclab list",
     "json"},
});

// What an option means to one command, where the option table's words would not do.
struct Wording {
  std::string_view command;
  std::string_view option;
  std::string_view value;  // "" keeps the table's, and so for `help`
  std::string_view help;
};

constexpr std::string_view kDescribedNetwork = "a preset such as h100 (see `synclab list`), an INI file, or a port rate such as 200mbit";
constexpr std::string_view kDrawnRoutings = "uniform|balanced|zipf:S|FILE";
constexpr std::string_view kDrawnRouting = "how tokens choose experts: by a distribution, or from a file of loads or a Megatron trace (default: uniform)";

constexpr auto kWordings = std::to_array<Wording>({
    {"train", "out", "FILE.h5", ""},
    {"bench", "out", "FILE.h5", ""},
    {"bench", "sync", "NAME,...", "the backends to time: ring, tree, ps, auto, mpi, nccl or others from `synclab list` (default: ring)"},
    {"exchange", "out", "FILE.h5", ""},
    {"exchange", "exchange", "NAME,...", "the exchanges to time: direct, hierarchical, low-latency or others from `synclab list`"},
    {"exchange", "model", "", "take the hidden size and the experts from this preset or Hugging Face config.json (default: the shape of olmoe)"},
    {"exchange", "routing", kDrawnRoutings, kDrawnRouting},
    {"simulate", "network", "", kDescribedNetwork},
    {"shape", "network", "", kDescribedNetwork},
    {"shape", "json", "", "print the report as one JSON object"},
    {"sweep", "out", "DIR", "the folder for the results (default: the study's name, under runs/)"},
    {"explain", "network", "", "simulate on this preset or INI file, such as one from `synclab calibrate`, instead of the run's own network"},
    {"plan", "model", "", "a preset (see `synclab list`), or a Hugging Face config.json or folder"},
    {"plan", "network", "", kDescribedNetwork},
    {"plan", "ranks", "N", ""},
    {"plan", "batch", "", "the global batch size: sequences in a step, over all workers (default: two for each rank, and at least 16)"},
    {"plan", "routing", kDrawnRoutings, kDrawnRouting},
    {"plan", "zero", "", "try only this ZeRO stage (default: any)"},
    {"calibrate", "out", "FILE.ini", "the network description or device profile to write"},
    {"verify", "sync", "NAME,...", "the algorithms to prove (default: all)"},
    {"verify", "ranks", "", "the number of ranks, or a range of numbers, up to 512 (default: 1:64)"},
    {"verify", "collective", "all-reduce|reduce-scatter|all-gather|broadcast", ""},
    {"verify", "ranks-per-node", "", "treat every N consecutive ranks as one node (default: several sizes of node)"},
    {"balance", "out", "FILE.json", "save the placement in this file"},
    {"balance", "ranks", "N", ""},
    {"balance", "experts", "", "the number of experts in a layer (default: as many as --loads names)"},
    {"balance", "groups", "", "split the experts into N groups of consecutive experts, for --nodes (default: 1)"},
});
// clang-format on

constexpr auto kHeadings = std::to_array<std::pair<OptionGroup, std::string_view>>({
    {OptionGroup::general, "General"},
    {OptionGroup::training, "Model and training"},
    {OptionGroup::benchmarks, "Benchmarks"},
    {OptionGroup::communication, "Communication"},
    {OptionGroup::server, "Parameter server"},
    {OptionGroup::local_sgd, "Local SGD and DiLoCo"},
    {OptionGroup::parallelism, "Parallelism and memory"},
    {OptionGroup::experts, "Experts"},
    {OptionGroup::checkpoints, "Checkpoints"},
    {OptionGroup::network, "Ranks and network"},
    {OptionGroup::stragglers, "Stragglers"},
    {OptionGroup::simulator, "Simulator short cuts"},
    {OptionGroup::devices, "Devices and transports"},
    {OptionGroup::calibration, "Calibration"},
    {OptionGroup::balancing, "Balancing experts"},
    {OptionGroup::sweeps, "Sweeps"},
});

constexpr std::string_view kExampleStudy = R"(
  command = train
  launcher = simulate
  model = resnet50
  steps = 2
  network = 1gbit, 10gbit
  workers = 2..8 x2

  [case ring]
  sync = ring

  [case servers]
  sync = ps
  placement = dedicated
  shards = 1, workers

  [exclude]
  workers = 8
  shards = 1
)";

// Lays out the parts of a help text within a width.
class HelpWriter {
 public:
  explicit HelpWriter(size_t columns) : columns_(std::clamp<size_t>(columns, 30, 120)) {}

  const std::string& text() const { return text_; }

  void verbatim(std::string_view lines) { text_ += lines; }
  void heading(std::string_view title) { text_ += fmt::format("\n{}:\n", title); }

  void paragraph(std::string_view words) {
    text_ += '\n';
    wrap("", 0, words);
  }

  void usage(std::string_view forms) {
    const char* label = "usage: ";
    for (const std::string_view form : split(forms, '\n'))
      wrap(std::exchange(label, "   or: "), 9, form);
  }

  // A line that is broken ends in a backslash, so it can still be pasted into a shell.
  void shell_command(std::string_view line) { wrap("  ", 6, line, " -", " \\"); }

  // The meaning starts at `column`, unless that leaves it too little room.
  void entry(std::string_view term, std::string_view meaning, size_t column) {
    constexpr size_t kLeastRoom = 40;
    if (column + kLeastRoom > columns_) column = 6;
    if (term.size() + 4 <= column)
      return wrap(fmt::format("  {:<{}}", term, column - 2), column, meaning);
    wrap("  ", 4, term);
    wrap(std::string(column, ' '), column, meaning);
  }

 private:
  // Breaks before `preferred` if it can, or else at a blank, or else after the bar of a choice.
  void wrap(std::string start, size_t indent, std::string_view words,
            std::string_view preferred = " ", std::string_view line_end = "") {
    constexpr size_t kNone = std::string_view::npos;
    while (start.size() + words.size() > columns_) {
      const size_t room = columns_ - start.size() - line_end.size();
      size_t end = words.rfind(preferred, room);
      if (end == kNone) end = words.rfind(' ', room);
      if (const size_t bar = words.rfind('|', room - 1); end == kNone && bar != kNone)
        end = bar + 1;
      if (end == kNone) end = words.find(' ');
      if (end == kNone) break;
      text_ += fmt::format("{}{}{}\n", start, words.substr(0, end), line_end);
      words = trim(words.substr(end));
      start.assign(indent, ' ');
    }
    text_ += fmt::format("{}{}\n", start, words);
  }

  size_t columns_;
  std::string text_;
};

constexpr size_t kCommandColumn = 13;
constexpr size_t kOptionColumn = 26;

HelpPage page_of(const CommandSpec& command) {
  const auto* page = std::ranges::find(kHelpPages, command.name, &HelpPage::command);
  return page == kHelpPages.end() ? HelpPage{.command = command.name, .about = command.help}
                                  : *page;
}

void add_option(HelpWriter& out, std::string_view command, OptionSpec option) {
  for (const Wording& wording : kWordings) {
    if (wording.command != command || wording.option != option.name) continue;
    if (!wording.value.empty()) option.value = wording.value;
    if (!wording.help.empty()) option.help = wording.help;
  }
  const std::string letter = option.letter == 0 ? "" : fmt::format("-{}, ", option.letter);
  std::string meaning(option.help);
  if (!option.fallback.empty()) meaning += fmt::format(" (default: {})", option.fallback);
  out.entry(trim(fmt::format("{}--{} {}", letter, option.name, option.value)), meaning,
            kOptionColumn);
}

void add_options(HelpWriter& out, const HelpPage& page) {
  std::vector<std::string_view> common;
  if (!page.common.empty()) {
    common = split(page.common, ' ');
    out.heading("Common options");
  }
  if (page.listed_under == kNetworkCommands)
    out.entry("-np N", "the number of ranks", kOptionColumn);
  for (const std::string_view name : common) add_option(out, page.command, *find_option(name));

  for (const auto& [group, heading] : kHeadings) {
    bool is_first = true;
    for (const OptionSpec& option : option_table()) {
      if (option.group != group || !option.applies_to(page.command) ||
          std::ranges::count(common, option.name) > 0)
        continue;
      if (std::exchange(is_first, false)) out.heading(heading);
      add_option(out, page.command, option);
    }
  }
}

void describe_command(HelpWriter& out, const CommandSpec& command) {
  const HelpPage page = page_of(command);
  const std::string plain_usage = fmt::format(
      "synclab {} {}", command.name, command.arguments.empty() ? "[options]" : command.arguments);
  out.usage(page.usage.empty() ? plain_usage : page.usage);
  out.paragraph(page.about);
  if (!page.example.empty()) {
    out.heading("Example");
    out.shell_command(page.example);
  }
  add_options(out, page);
  if (page.command == "sweep") {
    out.paragraph(
        "A study is an INI file of an experiment's options. Each may hold a list, or a range such "
        "as 2..8 x2 for 2, 4 and 8. Dedicated servers come on top of the workers. This could be "
        "study.ini:");
    out.verbatim(kExampleStudy);
  } else if (find_option("config")->applies_to(page.command)) {
    out.paragraph("A SIZE takes K, M or G (powers of 1,024). A TIME takes us, ms, s, min or h.");
  }
}

void describe_program(HelpWriter& out) {
  out.usage("[mpirun -np N] synclab COMMAND [options]");
  out.paragraph(
      "For this model on this network, is a parameter server or a collective faster, and why? "
      "synclab trains the same model with either, on real ranks, on slowed links or on a "
      "simulated cluster.");
  out.heading("Examples");
  for (const char* command : {"train", "simulate"})
    out.shell_command(page_of(*find_command(command)).example);
  for (const auto heading :
       {kExperimentCommands, kNetworkCommands, kResultCommands, kOtherCommands}) {
    out.heading(heading);
    for (const CommandSpec& command : command_table()) {
      if (page_of(command).listed_under == heading)
        out.entry(command.name, command.help, kCommandColumn);
    }
  }
  out.paragraph(
      "`synclab COMMAND --help` shows a command's options, and `synclab --version` the build. In a "
      "checkout the program is build/synclab. The manual begins with docs/tutorial.md.");
}

}  // namespace

std::string help_topic(const std::string& command, std::span<const std::string> arguments) {
  if (command == "help" && !arguments.empty()) return arguments[0];
  if (command != "simulate" && command != "shape") return command;
  const auto launched = std::ranges::find_if(arguments, [](const std::string& word) {
    return find_option("transport")->applies_to(word);
  });
  return launched == arguments.end() ? command : *launched;
}

size_t terminal_columns() {
  if (const auto columns = leading_number<size_t>(environment_variable("COLUMNS"), 0); columns > 0)
    return columns;
  // In `synclab train --help | less`, only standard error is still the terminal.
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    winsize size{};
    if (::ioctl(stream, TIOCGWINSZ, &size) == 0 && size.ws_col > 0) return size.ws_col;
  }
  return 80;
}

std::string help_text(std::string_view command, size_t columns) {
  HelpWriter out(columns);
  const CommandSpec* spec = find_command(command);
  spec == nullptr ? describe_program(out) : describe_command(out, *spec);
  return out.text();
}

}  // namespace synclab
