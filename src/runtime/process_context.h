// The Context of a real process, in real time, however its job was started.
#pragma once

#include <memory>
#include <vector>

#include "comm/context.h"
#include "core/attributes.h"
#include "runtime/bootstrap/bootstrap.h"

namespace synclab {

class ProcessContext : public Context {
 public:
  explicit ProcessContext(std::shared_ptr<Bootstrap> bootstrap) { attach(std::move(bootstrap)); }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  const std::vector<int>& hosts() const override { return hosts_; }
  double now_s() override;
  void sleep(double seconds) override;
  bool idle(Patience& patience) override;
  Gathered all_gather(const std::string& mine, std::string_view what,
                      const std::function<void()>& meanwhile = {}) override;
  std::optional<int> mpi_communicator() const override { return bootstrap_->mpi_communicator(); }

  // Collective, and the first thing to do.
  void find_hosts();

  // This rank's share of the cores that it may run on; at least 1.
  int cores() const { return cores_; }
  bool oversubscribed() const { return oversubscribed_; }
  Attributes describe() const { return facts_; }

 protected:
  ProcessContext() = default;
  void attach(std::shared_ptr<Bootstrap> bootstrap);

  // Whether the job is ending, so that a wait should give up.
  virtual bool is_ending() const { return false; }

 private:
  std::shared_ptr<Bootstrap> bootstrap_;
  int rank_ = 0;
  int size_ = 1;
  std::vector<int> hosts_;
  int cores_ = 1;
  bool oversubscribed_ = true;  // until find_hosts() knows better
  Attributes facts_;
  double next_progress_s_ = 0;
};

}  // namespace synclab
