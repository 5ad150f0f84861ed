// What a rank does when within a training step. It notes each change of work on a stream, and reads
// the times once the step is over. Outside a step it notes nothing.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "comm/context.h"
#include "device/device.h"

namespace synclab {

// The first four are plain computation.
enum class Activity : uint8_t {
  other,
  forward,
  backward,
  recompute,
  update,
  encode,
  delay,
  wait,
  bubble,
  serve
};

const char* name_of(Activity activity);

struct Task {
  Activity activity = Activity::other;

  // What a wait is for, as a literal. Empty for the operations on gradients, which are named later.
  std::string_view operation{};
  int layer = -1;
  int peer = -1;

  // These two come from the task around it, unless it is a pass itself.
  int micro_batch = -1;
  Activity pass = Activity::other;

  bool operator==(const Task&) const = default;
};

// On the rank's own clock.
struct Span {
  Task task;
  double start_s = 0;
  double end_s = 0;
};

class SpanLog {
 public:
  SpanLog(Context& context, Device& device) : context_(context), device_(device) {}

  // The communication stream is followed only if the rank may act as a server.
  void begin_step(double start_s, bool may_serve);
  void end_step(double end_s);

  // Of the step that has ended, from its start to its end without a gap.
  std::vector<Span> spans(Stream stream) const;

  // What `work` puts on the stream belongs to this task, but for the tasks within it.
  template <class Work>
  void during(const Task& task, Work work, Stream stream = Stream::compute) {
    if (!lane(stream).is_open) return work();
    const Task outer = enter(task, device_.record(stream), context_.now_s());
    work();
    leave(outer, device_.record(stream), context_.now_s());
  }

  template <class Work>
  void serving(Work work) {
    during({Activity::serve}, work, Stream::communication);
  }

  // The same for a caller that has the events already. leave() takes what enter() returned.
  Task enter(Task task, Event event, double host_s);
  void leave(const Task& outer, Event event, double host_s);

 private:
  // From this event on, the stream works on the task.
  struct Mark {
    Task task;
    Event event;
    double host_s = 0;
  };

  struct Lane {
    bool is_open = false;
    std::vector<Mark> marks;

    Task current() const { return marks.empty() ? Task{} : marks.back().task; }
  };

  Lane& lane(Stream stream) { return lanes_[static_cast<int>(stream)]; }

  Context& context_;
  Device& device_;
  std::array<Lane, kStreams> lanes_;
  double start_s_ = 0;
  double end_s_ = 0;
};

}  // namespace synclab
