#include "experiments/launch/shape/sandbox.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include <string>

#include "core/descriptor.h"
#include "core/error.h"
#include "experiments/launch/process.h"

namespace synclab::shape {
namespace {

void require(bool done, const char* action) {
  if (done) return;
  refuse(
      "shape needs unprivileged user namespaces, but this system does not let it {} ({}); allow "
      "them, or use 'synclab simulate'",
      action, system_message(errno));
}

bool write_setting(const char* path, const std::string& text) {
  const Descriptor file(::open(path, O_WRONLY | O_CLOEXEC));
  return file && ::write(file.get(), text.data(), text.size()) == std::ssize(text);
}

void enter_namespaces() {
  const std::string user = fmt::format("0 {} 1", ::geteuid());
  const std::string group = fmt::format("0 {} 1", ::getegid());
  require(::unshare(CLONE_NEWUSER | CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWPID) == 0,
          "make one");
  require(write_setting("/proc/self/setgroups", "deny") &&
              write_setting("/proc/self/uid_map", user) &&
              write_setting("/proc/self/gid_map", group),
          "be root inside one");
}

void mount_private_folders() {
  constexpr auto kFlags = MS_NOSUID | MS_NODEV | MS_NOEXEC;
  require(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0, "keep mounts private");
  require(::mount("proc", "/proc", "proc", kFlags, nullptr) == 0, "mount /proc");
  require(::mount("sysfs", "/sys", "sysfs", kFlags | MS_RDONLY, nullptr) == 0, "mount /sys");
  require(::mount("tmpfs", "/run", "tmpfs", kFlags, nullptr) == 0, "mount /run");
}

}  // namespace

int run_in_sandbox(const std::function<int()>& body) {
  return run_in_child([&] {
    // Away from the terminal, Ctrl-C reaches the job only as it is passed on, and so only once.
    ::setsid();
    enter_namespaces();
    return run_in_child([&] {  // only a child is in the new process namespace
      mount_private_folders();
      return body();
    });
  });
}

}  // namespace synclab::shape
