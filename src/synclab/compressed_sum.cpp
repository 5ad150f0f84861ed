// The stages of a communicator's all-reduce whose messages are smaller than its values.
#include "core/units.h"
#include "synclab/communicator_state.h"
#include "synclab/job_state.h"

namespace synclab {

std::shared_ptr<Operation> CommunicatorState::compressed_sum(const Buffer& values, int bucket,
                                                             std::vector<TensorShape> tensors) {
  const bool feeds_back = bucket != kNoBucket;
  const CompressionScheme scheme(feeds_back ? job_.compression() : Compression{}, job_.wire());
  const bool is_gathered = gathers(job_.backend(), scheme.type());
  if (!feeds_back) tensors = {{1, values.count}};
  const std::shared_ptr<Operation> operation = begin("all-reduce", values.bytes());
  Bucket& state = buckets_[bucket];

  // Messages of one size can stand for different numbers of values.
  gather(*operation, [values] { return SmallAllGather::Values{values.count}; });
  on_device(*operation, [=, this, &state] {
    for (int member = 0; member < size(); ++member) {
      if (gather_.of(member)[0] == values.count) continue;
      fail(
          "in all-reduce, rank {} has {} values and rank {} has {}; the ranks must use the same "
          "sizes",
          group_[rank_], format_count(values.count), group_[member],
          format_count(gather_.of(member)[0]));
    }
    if (!state.compressor || state.tensors != tensors) {
      state = {.tensors = tensors};
      prepare(state, scheme, values, feeds_back);
    }
    if (values.kind == staging_.kind) return;
    if (!state.near.owner) state.near = transport_.device().allocate_floats(values.count);
    transport_.device().copy(Stream::compute, values, state.near);
  });
  const auto near = [this, values, &state]() -> Buffer {
    return values.kind == staging_.kind ? values : static_cast<const Buffer&>(state.near);
  };

  const int rounds = scheme.codec() != nullptr ? 1 : 2;
  for (int round = 0; round < rounds; ++round) {
    on_device(*operation, [=, this, &state] {
      const int64_t count = state.compressor->message_count(round);
      const Buffer& all = state.messages[round];
      state.compressor->encode(round, near(), state.messages[0],
                               all.slice({is_gathered ? rank_ * count : 0, count}));
      work_ = is_gathered ? all.as_type(ElementType::f32) : all;
    });
    is_gathered ? run_other(*operation, Collective::all_gather, 0)
                : sum_in_parts(*operation, bucket);
  }
  on_device(*operation,
            [=, &state] { state.compressor->decode(state.messages[rounds - 1], near()); });
  copy(*operation, [=] { return std::pair(near(), values); });
  return operation;
}

void CommunicatorState::prepare(Bucket& bucket, const CompressionScheme& scheme,
                                const Buffer& values, bool feeds_back) {
  Device& device = transport_.device();
  ParameterLayout layout;
  for (const auto& [rows, columns] : bucket.tensors) layout.add("", rows, columns);
  bucket.compressor = scheme.make(&device, {0, values.count}, layout.tensors(), size());
  const int copies = gathers(job_.backend(), scheme.type()) ? size() : 1;
  for (int round = 0; round < bucket.compressor->rounds(); ++round) {
    bucket.messages[round] =
        device.allocate(copies * bucket.compressor->message_count(round), scheme.type());
    bucket.messages[round].arena = kUnmapped;
  }
  if (feeds_back && scheme.codec() != nullptr && job_.backend().has_servers())
    bucket.sum =
        make_all_reduce(job_.backend(), job_.backend_context(group_), channel_, scheme.codec());
}

}  // namespace synclab
