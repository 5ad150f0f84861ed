// Other programs, started from a list of words and never through a shell.
#pragma once

#include <csignal>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/interface.h"

namespace synclab {

using Words = std::vector<std::string>;

// On the PATH or in the system's sbin folders, which a user's PATH often lacks. "" if in neither.
std::string find_program(const std::string& name);

// The file of this program.
std::string own_path();

struct Finished {
  bool succeeded = false;
  std::string output;  // standard output and standard error
};

Finished run_captured(const Words& command);

// Becomes the program, with no signal blocked.
[[noreturn]] void become(const Words& command);

// The same for a forked child, which says why it cannot and ends.
[[noreturn]] void become_or_exit(const Words& command);

// From what waitpid() gives: the process's own, or 128 plus the signal that killed it.
int exit_status_of(int status);

// Runs `body` in a child process and returns its exit status, or 128 plus the signal that killed
// it. An exception in the child is thrown on here. SIGINT, SIGTERM and SIGHUP are passed to the
// child meanwhile, and it is killed should this process die.
int run_in_child(const std::function<int()>& body);

// While this lives, the signals that stop a job wait to be taken, so no handler is needed.
class HeldSignals : public Interface {
 public:
  HeldSignals();
  ~HeldSignals() override;

  // The next signal, or -1 after a moment: another thread may have taken a SIGCHLD.
  int take() const;

 private:
  sigset_t held_{};
  sigset_t before_{};
};

struct Ending {
  int status = 0;  // as from run_in_child
  bool timed_out = false;
  bool interrupted = false;
};

// A program from the PATH, with all its output in the file `log`. After `limit_s` (0 for never),
// when it is interrupted, or should this process die, it gets SIGTERM, so that a launcher can end
// its ranks. What is left of it ten seconds later is killed.
class LoggedProcess : public Interface {
 public:
  LoggedProcess(Words command, const std::string& log, double limit_s);

  // Does not wait. Once it has told how the program ended, it must not be called again.
  std::optional<Ending> poll();

  // The second time, it kills.
  void interrupt();

 private:
  void stop();

  int pid_ = 0;
  double deadline_s_ = 0;
  Ending ending_;
};

}  // namespace synclab
