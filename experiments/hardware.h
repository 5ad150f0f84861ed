// The device and the transport of one MPI process, as the options ask for them.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "experiments/cli/options.h"
#include "experiments/gpu_choice.h"
#include "experiments/requirements.h"
#include "experiments/run_setup.h"
#include "network/topology.h"
#include "transport/mpi/mpi_world.h"
#include "transport/transport.h"

namespace synclab {

// What the options ask for. Reading them needs no MPI, so a sweep can check them ahead.
struct HardwareOptions {
  HardwareOptions(Options& options, int ranks, int cores);

  std::optional<Topology> topology;
  GpuWishes wishes;
  bool ucx = true;
  Requirements required;
  int threads = 1;
  TransportOptions transport;
  double timeout_s = 0;
};

// All ranks make each call together, in the order in which they stand here.
class Hardware {
 public:
  // Reads the options and looks for GPUs.
  Hardware(MpiWorld& world, Options& options);

  double timeout_s() const { return asked_.timeout_s; }
  bool may_use_gpus() const { return any_gpu_; }
  const std::optional<Topology>& topology() const { return asked_.topology; }
  std::vector<int> nodes() const { return assign_nodes(world_, asked_.transport.ranks_per_node); }

  // For an experiment with no arithmetic: makes `auto` mean the modelled device.
  void prefer_modelled() {
    if (asked_.wishes.device == "auto") asked_.wishes.device = "modelled";
  }
  bool is_modelled() const { return asked_.wishes.device == "modelled"; }

  void assign_devices(Options& options, const Group& workers, bool one_rank_a_gpu);

  // Of this rank's host or GPU.
  MemoryPool memory_pool() const;

  void start(double timeout_s);
  Attributes describe();
  std::vector<std::string> warnings() const;  // of this rank alone

  const GpuChoice& choice() const { return choice_; }
  const Gpu* gpu() const { return choice_.index < 0 ? nullptr : &survey_.gpus[choice_.index]; }
  const std::string& port() const { return port_; }
  Transport& transport() { return *transport_; }

  void abandon() {
    if (transport_) transport_->abandon();
  }

 private:
  MpiWorld& world_;
  HardwareOptions asked_;

  GpuSurvey survey_;
  bool any_gpu_ = false;
  GpuChoice choice_;
  std::string port_;
  std::unique_ptr<Device> device_;
  std::optional<Transport> transport_;
};

}  // namespace synclab
