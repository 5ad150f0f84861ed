#include "moe/routing/choices.h"

#include <algorithm>

namespace synclab::moe {

void Routes::take(const Choices& choices) {
  take(uploaded_experts_.upload(planner_, Stream::compute, choices.experts),
       uploaded_weights_.upload(planner_, Stream::compute, choices.weights), choices.tokens(),
       choices.top_k);
}

void Routes::take(const int32_t* experts, const float* weights, int64_t tokens, int top_k) {
  experts_ = experts;
  weights_ = weights;
  size_ = tokens * top_k;
  top_k_ = top_k;
}

void Routes::make(int source, const Placement& placement, int64_t capacity, Drop drop) {
  constexpr Stream kStream = Stream::compute;
  const int experts = placement.experts();
  const bool may_drop = capacity < size_ / top_k_;
  capacity_ = capacity;
  kernels::Sorting sorting = chosen_.sort(planner_, kStream, experts_, size_, experts, may_drop);
  if (may_drop) {
    int32_t* kept = kept_.keys(planner_, size_);
    const int64_t bytes = size_ * element_bytes(ElementType::i32);
    const MemoryKind kind = planner_.memory_kind();
    planner_.copy(kStream, view_of(experts_, bytes, kind), view_of(kept, bytes, kind));
    const float* weights = drop == Drop::lowest_weights ? weights_ : nullptr;
    planner_.launch(kStream, kernels::DropChoices{sorting, weights, kept, capacity});
    sorting.keys = kept;
    if (placement.slots() > experts) sorting = kept_.sort(planner_, kStream, kept, size_, experts);
  }
  const int32_t* copies = copies_.upload(planner_, kStream, placement.table_of_copies());
  auto* routes = memory_.take_array<Route>(planner_, size_);
  planner_.launch(kStream,
                  kernels::MakeRoutes{sorting, weights_, copies, routes, size_, top_k_, source});
  routes_ = routes;
}

std::vector<ExpertLoad> Routes::by_expert() const {
  std::vector<ExpertLoad> loads(chosen_.sorting().kinds);
  for (int expert = 0; expert < std::ssize(loads); ++expert) {
    const int64_t routed = chosen_.places_of(expert).count;
    loads[expert] = {routed, std::max<int64_t>(0, routed - capacity_)};
  }
  return loads;
}

int64_t Routes::dropped() const {
  int64_t dropped = 0;
  for (const ExpertLoad& load : by_expert()) dropped += load.dropped;
  return dropped;
}

}  // namespace synclab::moe
