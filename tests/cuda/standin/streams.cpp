// Streams and events. Work runs only inside later calls, and the seed decides when: each stream
// has its own pace, from eager to very lazy, and nothing orders one stream against another.
#include <algorithm>
#include <array>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "tests/cuda/standin/message.h"
#include "tests/cuda/standin/standin.h"

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
struct CUstream_st {
  struct Work {
    std::function<void()> run;
    std::function<bool()> can_run;
  };

  int gpu;
  double pace;
  std::deque<Work> queue;

  bool can_go_on() const {
    return !queue.empty() && (!queue.front().can_run || queue.front().can_run());
  }

  bool run_one() {
    if (!can_go_on()) return false;
    const Work work = std::move(queue.front());
    queue.pop_front();
    work.run();
    return true;
  }
};

struct CUevent_st {
  int gpu;
  std::shared_ptr<std::optional<double>> reached_s;  // of its latest recording; null before any
};

namespace standin {
namespace {

std::vector<cudaStream_t>& streams() {
  static std::vector<cudaStream_t> all;
  return all;
}

void run_some_work() {
  std::ranges::shuffle(streams(), chance());
  for (cudaStream_t stream : streams()) {
    if (stream->queue.empty() || !std::bernoulli_distribution(stream->pace)(chance())) continue;
    for (uint64_t burst = 1 + chance()() % 6; burst > 0 && stream->run_one();) --burst;
  }
}

int64_t polls_since_enqueue = 0;

// A GPU works on while a host that has waited long sleeps. So later polls count as several each,
// which keeps the streams' paces against each other.
void poll() {
  const int64_t rounds = 1 + std::min<int64_t>(polls_since_enqueue++ / 1024, 63);
  run_some_work();
  for (int64_t i = 1; i < rounds && std::ranges::any_of(streams(), &CUstream_st::can_go_on); ++i)
    run_some_work();
}

}  // namespace

cudaError_t enqueue(cudaStream_t stream, std::function<void()> run, std::function<bool()> can_run) {
  if (stream == nullptr) violation("the default stream is used");
  if (std::ranges::find(streams(), stream) == streams().end())
    violation("a destroyed stream is used");
  if (settings().is_guarded && !settings().is_guarded())
    violation("work is queued by a call that has no deadline");
  if (stream->gpu != current_gpu()) return cudaErrorInvalidResourceHandle;
  stream->queue.push_back({std::move(run), std::move(can_run)});
  polls_since_enqueue = 0;
  run_some_work();
  return cudaSuccess;
}

// As on a GPU, this waits for ever for a kernel of NCCL whose peer is gone, unless it is aborted.
void finish_all_work() {
  while (std::ranges::count_if(streams(), &CUstream_st::run_one) > 0 ||
         (Message::folder() != nullptr && nccl_is_busy())) {
  }
}

}  // namespace standin

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  if (flags != cudaStreamNonBlocking) standin::violation("a stream is tied to the default stream");
  constexpr std::array kPaces{1.0, 0.2, 0.02};
  *stream =
      new CUstream_st{standin::current_gpu(), kPaces[standin::chance()() % kPaces.size()], {}};
  standin::streams().push_back(*stream);
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  standin::finish_all_work();
  std::erase(standin::streams(), stream);
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  standin::poll();
  return stream->queue.empty() ? cudaSuccess : cudaErrorNotReady;
}

// For the event's latest recording as it is now.
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  if (flags != 0) return cudaErrorInvalidValue;
  return standin::enqueue(
      stream, [] {}, [mark = event->reached_s] { return !mark || mark->has_value(); });
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  *event = new CUevent_st{standin::current_gpu(), nullptr};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  if (stream != nullptr && event->gpu != stream->gpu) return cudaErrorInvalidResourceHandle;
  event->reached_s = std::make_shared<std::optional<double>>();
  return standin::enqueue(stream,
                          [mark = event->reached_s] { *mark = standin::settings().now_s(); });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  standin::poll();
  return !event->reached_s || *event->reached_s ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  if (!start->reached_s || !end->reached_s || start->gpu != end->gpu)
    return cudaErrorInvalidResourceHandle;
  if (!*start->reached_s || !*end->reached_s) return cudaErrorNotReady;
  *milliseconds = static_cast<float>((**end->reached_s - **start->reached_s) * 1e3);
  return cudaSuccess;
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
