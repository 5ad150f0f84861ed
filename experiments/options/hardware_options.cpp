#include "experiments/options/hardware_options.h"

#include "device/nearest_port.h"
#include "experiments/options/network_options.h"

namespace synclab {
namespace {

Precision read_precision(Options& options) {
  if (!options.takes("precision")) return Precision::fp32;
  const std::string name = options.choice("precision");
  if (name == "fp32") return Precision::fp32;
  return name == "tf32" ? Precision::tf32 : Precision::bf16;
}

}  // namespace

HardwareSettings read_hardware_settings(Options& options, int ranks, int cores) {
  options.default_to("threads", std::to_string(cores));
  HardwareSettings settings{.topology = read_topology(options, ranks),
                            .wishes = {.device = options.choice("device"),
                                       .servers_on_cpu = options.takes("server-device") &&
                                                         options.choice("server-device") == "cpu",
                                       .precision = read_precision(options)},
                            .ucx = options.choice("transport") == "ucx",
                            .required = options.read("require", parse_requirements),
                            .threads = static_cast<int>(options.integer("threads", 1, 1024)),
                            .timeout_s = options.time("timeout")};
  if (settings.timeout_s <= 0)
    refuse("--timeout: every wait has a deadline; give a time above zero");
  settings.required.gpu_path = options.choice("gpu-path");
  settings.required.kernel_has_gpu_direct = has_gpu_direct_rdma();
  settings.transport = {.mapped = options.flag("mapped"),
                        .ranks_per_node = read_ranks_per_node(options, settings.topology),
                        .always_stage = settings.required.gpu_path == "staged"};
  return settings;
}

}  // namespace synclab
