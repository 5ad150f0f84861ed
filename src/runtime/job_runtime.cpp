#include "runtime/job_runtime.h"

#include "core/host.h"
#include "runtime/hardware/pair_times.h"

namespace synclab {

void JobRuntime::start(const Attributes& config, Attributes facts, bool shaped) {
  hardware.start(hardware.timeout_s());
  facts.merge(hardware.describe());
  facts.merge(context_.describe());
  network_ = shaped ? hardware.topology() : measure_paths(hardware.transport());
  if (file && network_) {
    file->collector().messages().set_paths(*network_);
    facts["network"] = to_ini(network_->network());
  }
  if (file) file->open(config, facts);
  context_.all_gather("", "creating the result file");
  context_.set_timeout(hardware.timeout_s());
}

void JobRuntime::describe_rank(RankRecord& record) const {
  record.pss_bytes = proportional_set_bytes();
  record.port = Label(hardware.port());
  if (const Gpu* gpu = hardware.gpu()) record.gpu = Label(gpu->pci_address);
}

}  // namespace synclab
