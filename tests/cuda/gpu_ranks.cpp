#include "tests/cuda/gpu_ranks.h"

#include <list>

#include "device/cpu/cpu_device.h"
#include "tests/cuda/standin/standin.h"

namespace synclab::testing {
namespace {

// A GPU wakes nobody, so its rank polls, as a real one does.
class PollingContext final : public Context {
 public:
  explicit PollingContext(Context& inner) : inner_(inner) { set_timeout(0.5); }

  int rank() const override { return inner_.rank(); }
  int size() const override { return inner_.size(); }
  const std::vector<int>& hosts() const override { return inner_.hosts(); }
  double now_s() override { return inner_.now_s(); }
  void sleep(double seconds) override { inner_.sleep(seconds); }

  bool idle(Patience& patience) override {
    if (patience.since_s < 0) patience.since_s = now_s();
    sleep(2e-6);
    return now_s() - patience.since_s < timeout_s();
  }

  Gathered all_gather(const std::string& mine, std::string_view what,
                      const std::function<void()>& meanwhile) override {
    return inner_.all_gather(mine, what, meanwhile);
  }

 private:
  Context& inner_;
};

// Like a UCX with CUDA: it takes device pointers, and knows nothing of streams.
class DirectFabric final : public Fabric {
 public:
  explicit DirectFabric(std::unique_ptr<Fabric> inner) : inner_(std::move(inner)) {}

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
  std::list<Proxy> proxies_;
  std::vector<Message*> carried_;
};

class WatchedDevice final : public Device {
 public:
  WatchedDevice(std::unique_ptr<Device> inner, std::optional<Stream> unawaited,
                std::vector<std::string>* ranges)
      : inner_(std::move(inner)), unawaited_(unawaited), ranges_(ranges) {}

  bool reached(Event event) override {
    return event.stream == unawaited_ || inner_->reached(event);
  }
  std::optional<double> time_of(Event event) override {
    return event.stream == unawaited_ ? std::nullopt : inner_->time_of(event);
  }

  uint64_t begin_range(const char* name, int64_t number) override {
    begun_.push_back(fmt::format("{} {}", name, number));
    return begun_.size() - 1;
  }
  void end_range(uint64_t range) override {
    if (ranges_ != nullptr) ranges_->push_back(begun_.at(range));
  }

  std::string description() const override { return inner_->description(); }
  MemoryKind memory_kind() const override { return inner_->memory_kind(); }
  Allocation allocate(int64_t count, ElementType type) override {
    return inner_->allocate(count, type);
  }
  Allocation allocate_pinned(int64_t bytes) override { return inner_->allocate_pinned(bytes); }
  std::string share(const Allocation& memory) override { return inner_->share(memory); }
  Allocation map(const std::string& key) override { return inner_->map(key); }
  void copy(Stream stream, const Buffer& from, const Buffer& to) override {
    inner_->copy(stream, from, to);
  }
  void launch(Stream stream, const Kernel& kernel) override { inner_->launch(stream, kernel); }
  void gemm(Stream stream, const Gemm& product) override { inner_->gemm(stream, product); }
  Event record(Stream stream) override { return inner_->record(stream); }
  void synchronize(Stream stream) override { inner_->synchronize(stream); }
  void* native_stream(Stream stream) override { return inner_->native_stream(stream); }

 private:
  std::unique_ptr<Device> inner_;
  std::optional<Stream> unawaited_;
  std::vector<std::string>* ranges_;
  std::vector<std::string> begun_;
};

}  // namespace

void GpuRanks::operator()(const SimulationOptions& options, const RankBody& body) const {
  SimulationOptions layout = options;
  layout.ranks_per_host = path == MemoryPath::ipc ? options.ranks : 1;
  // All ranks share the virtual clock. The stand-in may read it after a rank has ended.
  const auto latest_s = std::make_shared<double>(0);
  Context* running = nullptr;
  standin::configure(
      {.seed = options.order_seed, .gpus = options.ranks, .now_s = [&running, latest_s] {
         return running == nullptr ? *latest_s : *latest_s = running->now_s();
       }});
  const std::shared_ptr<void> restore(nullptr, [](void*) { standin::configure({}); });

  simulate(layout, [&](Context& simulated, std::unique_ptr<Fabric> fabric) {
    PollingContext context(simulated);
    const int rank = context.rank();
    if (rank == 0) running = &context;
    const std::shared_ptr<void> forget(nullptr,
                                       [&](void*) { running = rank == 0 ? nullptr : running; });
    const auto now_s = [&] { return context.now_s(); };
    WatchedDevice device(rank < options.ranks - cpu_ranks
                             ? make_cuda_device({rank, precision, 60, now_s})
                             : make_cpu_device(1),
                         unawaited, rank == 0 ? ranges : nullptr);
    if (path == MemoryPath::direct) fabric = std::make_unique<DirectFabric>(std::move(fabric));
    Transport transport(context, device, std::move(fabric), {});
    body(transport);
    transport.close();
  });
}

}  // namespace synclab::testing
