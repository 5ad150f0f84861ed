#include "experiments/commands/bench/bench_inputs.h"

#include <vector>

#include "core/random.h"

namespace synclab {

BenchInputs::BenchInputs(Device& device, int workers, int64_t largest_count, uint64_t seed,
                         Collective collective, ElementType wire)
    : device_(device),
      workers_(workers),
      collective_(collective),
      is_narrow_(wire == ElementType::bf16),
      table_(device.allocate_floats(kernels::Pattern::kTableSize)),
      wrong_(device.allocate_floats(kernels::blocks(largest_count))),
      sums_(device.allocate_floats(collective == Collective::all_reduce ? 0 : largest_count)) {
  const Random random(seed, RandomUse::samples);
  std::vector<float> table(table_.count);
  for (size_t i = 0; i < table.size(); ++i) {
    table[i] = static_cast<float>(random.below(i, is_narrow_ ? 4 : 61));
  }
  device.upload(std::span(table), table_);
}

// What is only copied starts on its owner as the sum, and elsewhere as something that is not.
void BenchInputs::fill(const Buffer& values, int worker, int64_t round,
                       std::span<const Range> owned) {
  const bool sums =
      collective_ == Collective::all_reduce || collective_ == Collective::reduce_scatter;
  write(sums ? pattern(worker, round) : kernels::Pattern{table_.floats(), 0, -1}, values);
  if (collective_ != Collective::all_reduce) write(sum(round), sums_.slice({0, values.count}));
  for (const Range& range : owned.first(sums ? 0 : owned.size())) {
    device_.copy(Stream::compute, sums_.slice(range), values.slice(range));
  }
  device_.synchronize(Stream::compute);
}

int64_t BenchInputs::count_wrong(const Buffer& values, int64_t round,
                                 std::span<const Range> owned) {
  if (!device_.computes()) return 0;
  const bool scattered = collective_ == Collective::reduce_scatter;
  for (const Range& range : owned.first(scattered ? owned.size() : 0)) {
    device_.copy(Stream::compute, values.slice(range), sums_.slice(range));
  }
  const kernels::CountWrong count{sum(round), scattered ? sums_.floats() : values.floats(),
                                  wrong_.floats(), values.count};
  device_.launch(Stream::compute, count);
  return static_cast<int64_t>(total(device_, wrong_.slice({0, count.items()})));
}

// A value is at most 3 * 60 + 67 + 7, so sums stay below 2^24 on up to 66,000 workers. Sums in bf16
// must stay within 256: there a value is at most 3 + 2, and the workers take turns, 51 at a time.
kernels::Pattern BenchInputs::pattern(int worker, int64_t round) const {
  if (!is_narrow_) {
    return {table_.floats(), static_cast<float>(1 + worker % 3),
            static_cast<float>(1 + worker % 67 + round % 8)};
  }
  if ((worker + round) % ceil_div(workers_, 51) != 0) return {table_.floats(), 0, 0};
  return {table_.floats(), 1, static_cast<float>(1 + (worker / 2 + round) % 2)};
}

kernels::Pattern BenchInputs::sum(int64_t round) const {
  kernels::Pattern all{table_.floats(), 0, 0};
  for (int worker = 0; worker < workers_; ++worker) {
    all.scale += pattern(worker, round).scale;
    all.shift += pattern(worker, round).shift;
  }
  return all;
}

void BenchInputs::write(const kernels::Pattern& pattern, const Buffer& values) {
  device_.launch(Stream::compute, kernels::FillPattern{pattern, values.floats(), values.count});
}

}  // namespace synclab
