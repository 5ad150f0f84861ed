#include "transport/transport.h"

namespace synclab {

void Transport::receive_reduce(Request& request, Tag tag, const Reduction& reduction) {
  ReduceSpec spec{.peers = reduction.peers,
                  .sum = reduction.sum,
                  .include_own = reduction.include_own,
                  .result = reduction.parameters,
                  .reply = reduction.reply,
                  .one_by_one = reduction.one_by_one};
  if (reduction.update != nullptr) {
    spec.last_pass = [this, rule = *reduction.update, count = reduction.sum.count](
                         Stream stream, const ReduceSpec::Terms& terms,
                         const ReduceSpec::Outputs& outputs) {
      device_.launch(
          stream, kernels::SumAndUpdate{terms.as<const float>(), outputs.as<float>(), rule, count});
    };
  }
  reduce(request, tag, spec);
}

}  // namespace synclab
