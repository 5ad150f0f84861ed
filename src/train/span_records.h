// Turns a step's spans into the rows of /spans, and keeps them few.
#pragma once

#include <vector>

#include "record/recorder.h"
#include "sync/gradient_sync.h"

namespace synclab {

class SpanRecords {
 public:
  SpanRecords(Transport& transport, Recorder& recorder, int64_t micro_batches);

  // The step's operations on gradients, by which its waits are named. Their buckets count from
  // `first_bucket`, or have no numbers if that is negative.
  void note_operations(const GradientSync& sync, int64_t first_bucket);

  // Once all are noted. Of a rank that only serves, the waits are left out.
  void record(int64_t step, bool is_worker);

 private:
  struct Awaited {
    double ready_s;
    double end_s;
    const char* operation;
    int64_t bucket;
  };

  std::vector<SpanRecord> records_of(Stream stream, int64_t step) const;
  const Awaited* awaited_in(const Span& wait) const;

  Transport& transport_;
  Recorder& recorder_;
  int64_t micro_batches_;
  std::vector<Awaited> operations_;
};

}  // namespace synclab
