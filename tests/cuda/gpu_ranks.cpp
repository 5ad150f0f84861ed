#include "tests/cuda/gpu_ranks.h"

#include <list>

#include "device/cpu/cpu_device.h"
#include "tests/cuda/standin/standin.h"
#include "tests/support/forwarding_device.h"

namespace synclab::testing {
namespace {

struct HostWaits {
  const Context& context;
  std::vector<int>* by_step = nullptr;
  bool has_launched = false;

  void note() {
    if (!std::exchange(has_launched, false) || by_step == nullptr || context.step() < 0) return;
    by_step->resize(context.step() + 1);
    ++by_step->back();
  }
};

// A GPU wakes nobody, so its rank polls, as a real one does.
class PollingContext final : public Context {
 public:
  PollingContext(Context& inner, int& guards) : inner_(inner), guards_(guards) { set_timeout(0.5); }

  int rank() const override { return inner_.rank(); }
  int size() const override { return inner_.size(); }
  const std::vector<int>& hosts() const override { return inner_.hosts(); }
  double now_s() override { return inner_.now_s(); }
  void sleep(double seconds) override { inner_.sleep(seconds); }

  bool idle(Patience& patience) override {
    waits.note();
    if (patience.since_s < 0) patience.since_s = now_s();
    sleep(2e-6);
    return now_s() - patience.since_s < timeout_s();
  }

  Gathered all_gather(const std::string& mine, std::string_view what,
                      const std::function<void()>& meanwhile) override {
    return inner_.all_gather(mine, what, meanwhile);
  }

  int guarded(const char* /*name*/, const std::function<int()>& call) override {
    ++guards_;
    const std::shared_ptr<void> leave(nullptr, [this](void*) { --guards_; });
    return call();
  }

  HostWaits waits{*this};

 private:
  Context& inner_;
  int& guards_;  // of all ranks: no fiber gives way inside one
};

// Like a UCX with CUDA: it takes device pointers, and knows nothing of streams.
class DirectFabric final : public Fabric {
 public:
  DirectFabric(std::unique_ptr<Fabric> inner, const GpuRanks& options)
      : inner_(std::move(inner)), options_(options) {}

  void send(Message& message) override { inner_->send(proxy_for(message)); }
  void receive(Message& message) override { inner_->receive(proxy_for(message)); }

  void progress() override {
    for (Message* proxy : carried_)
      static_cast<Proxy*>(proxy)->original->complete(proxy->moved_bytes);
    carried_.clear();
  }

  Region allocate(int64_t bytes, std::span<const int> neighbours) override {
    return inner_->allocate(bytes, neighbours);
  }
  void close() override { inner_->close(); }
  bool carries(MemoryKind /*kind*/) const override { return true; }
  std::vector<std::string> lanes(int /*peer*/) override { return {options_.lane}; }
  std::optional<std::vector<std::string>> devices_for(MemoryKind /*kind*/) override {
    return options_.registering;
  }
  Attributes describe() override { return inner_->describe(); }

 private:
  struct Proxy : Message {
    Message* original;
  };

  Message& proxy_for(Message& message) {
    if (message.data.kind == MemoryKind::host) return message;
    Proxy& proxy = proxies_.emplace_back(Proxy{message, &message});
    proxy.data = {
        .base = static_cast<std::byte*>(standin::behind(message.data.data(), message.data.bytes())),
        .count = message.data.bytes(),
        .type = ElementType::byte};
    proxy.completions = &carried_;
    return proxy;
  }

  std::unique_ptr<Fabric> inner_;
  const GpuRanks& options_;
  std::list<Proxy> proxies_;
  std::vector<Message*> carried_;
};

class WatchedDevice final : public ForwardingDevice {
 public:
  WatchedDevice(std::unique_ptr<Device> inner, const GpuRanks& options,
                std::vector<std::string>* ranges, HostWaits& waits)
      : ForwardingDevice(std::move(inner)),
        unawaited_(options.host_still_waits ? std::nullopt : options.unawaited),
        unawaited_by_streams_(options.unawaited),
        ranges_(ranges),
        waits_(waits) {}

  bool reached(Event event) override {
    return event.stream == unawaited_ || ForwardingDevice::reached(event);
  }
  void wait_event(Stream stream, Event event) override {
    if (event.stream != unawaited_by_streams_) ForwardingDevice::wait_event(stream, event);
  }
  std::optional<double> time_of(Event event) override {
    return event.stream == unawaited_ ? std::nullopt : ForwardingDevice::time_of(event);
  }

  uint64_t begin_range(const char* name, int64_t number) override {
    begun_.push_back(fmt::format("{} {}", name, number));
    return begun_.size() - 1;
  }
  void end_range(uint64_t range) override {
    if (ranges_ != nullptr) ranges_->push_back(begun_.at(range));
  }

  void copy(Stream stream, const Buffer& from, const Buffer& to) override {
    waits_.has_launched = true;
    ForwardingDevice::copy(stream, from, to);
  }
  void launch(Stream stream, const Kernel& kernel) override {
    waits_.has_launched = true;
    ForwardingDevice::launch(stream, kernel);
  }
  void synchronize(Stream stream) override {
    waits_.note();
    ForwardingDevice::synchronize(stream);
  }

 private:
  std::optional<Stream> unawaited_;
  std::optional<Stream> unawaited_by_streams_;
  std::vector<std::string>* ranges_;
  HostWaits& waits_;
  std::vector<std::string> begun_;
};

}  // namespace

void GpuRanks::operator()(const SimulationOptions& options, const RankBody& body) const {
  SimulationOptions layout = options;
  layout.ranks_per_host = path == MemoryPath::ipc ? options.ranks : 1;
  // All ranks share the virtual clock. The stand-in may read it after a rank has ended.
  const auto latest_s = std::make_shared<double>(0);
  Context* running = nullptr;
  int guards = 0;
  standin::configure({.seed = options.order_seed,
                      .gpus = options.ranks,
                      .now_s =
                          [&running, latest_s] {
                            return running == nullptr ? *latest_s : *latest_s = running->now_s();
                          },
                      .nccl_version = nccl_version,
                      .is_guarded = [&] { return guards > 0; }});
  const std::shared_ptr<void> restore(nullptr, [](void*) { standin::configure({}); });

  simulate(layout, [&](Context& simulated, std::unique_ptr<Fabric> fabric) {
    PollingContext context(simulated, guards);
    const int rank = context.rank();
    if (rank == 0) running = &context;
    if (rank == 0) context.waits.by_step = waits;
    const std::shared_ptr<void> forget(nullptr,
                                       [&](void*) { running = rank == 0 ? nullptr : running; });
    const auto now_s = [&] { return context.now_s(); };
    const auto guard = [&](const std::function<void()>& call) {
      context.guarded("CUDA", [&] {
        call();
        return 0;
      });
    };
    WatchedDevice device(rank < options.ranks - cpu_ranks
                             ? make_cuda_device({rank, precision, 60, now_s, guard})
                             : make_cpu_device(1),
                         *this, rank == 0 ? ranges : nullptr, context.waits);
    if (path == MemoryPath::direct)
      fabric = std::make_unique<DirectFabric>(std::move(fabric), *this);
    Transport transport(context, device, std::move(fabric), {});
    body(transport);
    transport.close();
  });
}

}  // namespace synclab::testing
