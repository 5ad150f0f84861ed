#include "comm/span_log.h"

#include <algorithm>

namespace synclab {

const char* name_of(Activity activity) {
  constexpr std::array kNames{"other",  "forward", "backward", "recompute", "update",
                              "encode", "delay",   "wait",     "bubble",    "serve"};
  return kNames[static_cast<int>(activity)];
}

void SpanLog::begin_step(double start_s, bool may_serve) {
  start_s_ = start_s;
  for (Lane& each : lanes_) each.marks.clear();
  lane(Stream::compute).is_open = true;
  lane(Stream::communication).is_open = may_serve;
}

void SpanLog::end_step(double end_s) {
  end_s_ = end_s;
  for (Lane& each : lanes_) each.is_open = false;
}

Task SpanLog::enter(Task task, Event event, double host_s) {
  const Task outer = lane(event.stream).current();
  const bool is_pass = task.activity >= Activity::forward && task.activity <= Activity::recompute;
  task.pass = is_pass ? task.activity : outer.pass;
  if (task.micro_batch < 0) task.micro_batch = outer.micro_batch;
  leave(task, event, host_s);
  return outer;
}

// In a simulation most tasks take no time, and those leave no mark.
void SpanLog::leave(const Task& outer, Event event, double host_s) {
  Lane& mine = lane(event.stream);
  if (!mine.is_open) return;
  std::vector<Mark>& marks = mine.marks;
  if (!marks.empty() && marks.back().event.number == event.number && marks.back().host_s == host_s)
    marks.pop_back();
  if (mine.current() != outer) marks.push_back({outer, event, host_s});
}

std::vector<Span> SpanLog::spans(Stream stream) const {
  std::vector<Span> found;
  Span open{{}, start_s_, start_s_};
  const auto close_at = [&](double time_s) {
    open.end_s = std::clamp(time_s, open.start_s, std::max(open.start_s, end_s_));
    if (open.end_s == open.start_s) return;
    if (found.empty() || found.back().task != open.task) found.push_back(open);
    open.start_s = found.back().end_s = open.end_s;
  };
  for (const Mark& mark : lanes_[static_cast<int>(stream)].marks) {
    if (!device_.reached(mark.event)) break;
    close_at(device_.time_of(mark.event).value_or(mark.host_s));
    open.task = mark.task;
  }
  close_at(end_s_);
  return found;
}

}  // namespace synclab
