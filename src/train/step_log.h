// Hands the steps of a training run to the recorder, whether its ranks are in step or not, and
// stops a run that has diverged.
#pragma once

#include <string>

#include "record/recorder.h"
#include "train/span_records.h"
#include "train/sync_set.h"

namespace synclab {

class StepLog {
 public:
  // Collective. All ranks return together.
  StepLog(Transport& transport, Recorder& recorder, const SyncSet& syncs, std::string algorithm);

  // After each of this rank's turns. Collective where ranks are in step.
  void add(StepRecord record);

  // Collective, after the last.
  void close();

 private:
  void add_operations(int64_t step, size_t part);
  void add_part(StepRecord record);
  void add_left_out(int64_t until);
  void add_served();
  void end_rounds(int64_t until);

  Transport& transport_;
  Recorder& recorder_;
  const SyncSet& syncs_;
  GradientSync& sync_;  // the common one, which sets the rhythm
  std::string algorithm_;
  SpanRecords spans_;
  Rhythm rhythm_;
  bool in_step_;
  int64_t parts_;         // the records that make a step
  int64_t ids_a_bucket_;  // in one step
  int64_t rounds_;
  int64_t next_step_;  // unless this worker leaves some out
};

}  // namespace synclab
