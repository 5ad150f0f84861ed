#include "experiments/launch/process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <limits>
#include <optional>

#include "core/descriptor.h"
#include "core/error.h"
#include "core/host.h"
#include "core/text.h"

namespace synclab {
namespace {

struct Pipe {
  Pipe() {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail("cannot make a pipe: {}", system_message(errno));
    reader.emplace(ends[0]);
    writer.emplace(ends[1]);
  }

  // Until every other writer has gone.
  std::string read_all() {
    writer.reset();
    std::string text;
    std::array<char, 4096> block{};
    while (true) {
      const ssize_t bytes = ::read(reader->get(), block.data(), block.size());
      if (bytes > 0) text.append(block.data(), bytes);
      if (bytes == 0 || (bytes < 0 && errno != EINTR)) return text;
    }
  }

  std::optional<Descriptor> reader;
  std::optional<Descriptor> writer;
};

std::vector<char*> argv_of(const Words& command) {
  std::vector<char*> argv;
  for (const std::string& word : command) argv.push_back(const_cast<char*>(word.c_str()));
  argv.push_back(nullptr);
  return argv;
}

// An error goes into the pipe as its Fault's digit and then its message.
[[noreturn]] void be_child(const std::function<int()>& body, Pipe& errors) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  errors.reader.reset();
  pollfd parent{.fd = errors.writer->get()};
  if (::poll(&parent, 1, 0) > 0) ::_exit(1);  // it died before it could be watched
  try {
    ::_exit(body());
  } catch (const std::exception& exception) {
    const Error error = as_error(exception);
    ::dprintf(errors.writer->get(), "%d%s", static_cast<int>(error.fault()), error.what());
    ::_exit(error.exit_status());
  }
}

// In a process group of its own, so that Ctrl-C reaches it once, through its parent.
[[noreturn]] void be_logged(const Words& command, int log, pid_t parent) {
  ::setpgid(0, 0);
  ::prctl(PR_SET_PDEATHSIG, SIGTERM);
  if (::getppid() != parent) ::_exit(1);
  ::dup2(::open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) ::dup2(log, stream);
  become_or_exit(command);
}

}  // namespace

HeldSignals::HeldSignals() {
  ::sigemptyset(&held_);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGCHLD}) {
    struct sigaction action {};
    ::sigaction(signal, nullptr, &action);
    if (signal != SIGHUP || action.sa_handler != SIG_IGN) ::sigaddset(&held_, signal);  // nohup
  }
  ::pthread_sigmask(SIG_BLOCK, &held_, &before_);
}

HeldSignals::~HeldSignals() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

int HeldSignals::take() const {
  const timespec moment{0, 100'000'000};
  return ::sigtimedwait(&held_, nullptr, &moment);
}

std::string own_path() { return std::filesystem::read_symlink("/proc/self/exe").string(); }

std::string find_program(const std::string& name) {
  const std::string folders = environment_variable("PATH") + ":/usr/sbin:/sbin";
  for (const std::string_view folder : split(folders, ':')) {
    std::string path = fmt::format("{}/{}", folder, name);
    if (!folder.empty() && ::access(path.c_str(), X_OK) == 0) return path;
  }
  return "";
}

Finished run_captured(const Words& command) {
  Pipe output;
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    ::posix_spawn_file_actions_adddup2(&actions, output.writer->get(), stream);
  }
  pid_t child = 0;
  const int error = ::posix_spawn(&child, command[0].c_str(), &actions, nullptr,
                                  argv_of(command).data(), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return {false, system_message(error)};

  Finished finished{.output = output.read_all()};
  int status = -1;
  while (::waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  finished.succeeded = status == 0;
  return finished;
}

void become(const Words& command) {
  sigset_t none;
  ::sigemptyset(&none);
  ::pthread_sigmask(SIG_SETMASK, &none, nullptr);
  ::execv(command[0].c_str(), argv_of(command).data());
  fail("cannot start {}: {}", in_quotes(command[0]), system_message(errno));
}

void become_or_exit(const Words& command) {
  try {
    become(command);
  } catch (const Error& error) {
    print_message(error.what());
    ::_exit(1);
  }
}

int exit_status_of(int status) {
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

int run_in_child(const std::function<int()>& body) {
  const HeldSignals signals;
  Pipe errors;
  std::fflush(nullptr);
  const pid_t child = ::fork();
  if (child < 0) fail("cannot start a process: {}", system_message(errno));
  if (child == 0) be_child(body, errors);

  int status = 0;
  for (pid_t ended = 0; (ended = ::waitpid(child, &status, WNOHANG)) != child;) {
    if (ended < 0) fail("cannot wait for the job: {}", system_message(errno));
    if (const int signal = signals.take(); signal > 0 && signal != SIGCHLD) ::kill(child, signal);
  }
  if (const std::string error = errors.read_all(); !error.empty()) {
    throw Error(static_cast<Fault>(error[0] - '0'), error.substr(1));
  }
  return exit_status_of(status);
}

LoggedProcess::LoggedProcess(Words command, const std::string& log, double limit_s)
    : deadline_s_(limit_s > 0 ? monotonic_s() + limit_s : std::numeric_limits<double>::infinity()) {
  const Descriptor output(::open(log.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!output) fail("cannot write {}: {}", in_quotes(log), system_message(errno));
  if (command[0].find('/') == std::string::npos) command[0] = find_program(command[0]);
  std::fflush(nullptr);
  const pid_t parent = ::getpid();
  pid_ = ::fork();
  if (pid_ < 0) fail("cannot start a process: {}", system_message(errno));
  if (pid_ == 0) be_logged(command, output.get(), parent);
}

std::optional<Ending> LoggedProcess::poll() {
  int status = 0;
  const pid_t ended = ::waitpid(pid_, &status, WNOHANG);
  if (ended < 0) fail("cannot wait for the job: {}", system_message(errno));
  if (ended == pid_) {
    ending_.status = exit_status_of(status);
    return ending_;
  }
  if (monotonic_s() >= deadline_s_) {
    stop();
    ending_.timed_out |= !ending_.interrupted;
  }
  return std::nullopt;
}

void LoggedProcess::interrupt() {
  stop();
  ending_.interrupted = true;
}

void LoggedProcess::stop() {
  constexpr double kGraceS = 10;
  if (ending_.timed_out || ending_.interrupted) {
    ::kill(-pid_, SIGKILL);
  } else {
    ::kill(pid_, SIGTERM);
  }
  deadline_s_ = monotonic_s() + kGraceS;
}

}  // namespace synclab
