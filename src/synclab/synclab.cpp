// Checks each call's arguments, and hands it on. A refusal leaves the job as it was.
#include "synclab/synclab.h"

#include <exception>

#include "synclab/communicator_state.h"
#include "synclab/job_state.h"

namespace synclab {
namespace {

template <bool kIsConst>
Buffer buffer_of(JobState& job, const BasicArray<kIsConst>& array) {
  job.require_open();
  if (array.buffer.kind == MemoryKind::device &&
      job.transport().device().memory_kind() != MemoryKind::device)
    refuse("this job has no GPU; give it device = \"cuda\", or pass host memory");
  return job.locate(array.buffer);
}

Buffer summable(const Buffer& data, const char* call) {
  if (data.type == ElementType::byte)
    refuse("{} sums float, Bfloat16 or int64_t; convert the values", call);
  return data;
}

void require_blocks(const char* call, const Buffer& whole, const Buffer& block, int size) {
  if (whole.type == block.type && whole.count == size * block.count) return;
  refuse("{} on {} ranks needs {} blocks of {} bytes, of one type, but has {} bytes", call, size,
         size, block.bytes(), whole.bytes());
}

void require_member(const char* role, int rank, int size) {
  if (rank < 0 || rank >= size) refuse("the {} must be from 0 to {}, not {}", role, size - 1, rank);
}

template <bool kIsConst>
std::vector<PeerBuffer> blocks_of(JobState& job, const BasicArray<kIsConst>& array,
                                  std::span<const int64_t> counts, int size) {
  const Buffer bytes = buffer_of(job, array).as_type(ElementType::byte);
  if (std::ssize(counts) != size) refuse("all_to_all needs {} counts, not {}", size, counts.size());
  std::vector<PeerBuffer> blocks;
  int64_t first = 0;
  for (const int64_t count : counts) {
    if (count < 0 || count > array.count - first)
      refuse("all_to_all's counts must not be negative, nor add up to more than {}", array.count);
    blocks.push_back({static_cast<int>(blocks.size()),
                      bytes.slice({first * array.element_size, count * array.element_size})});
    first += count;
  }
  return blocks;
}

}  // namespace

Work::Work(std::shared_ptr<JobState> job, std::shared_ptr<Operation> operation)
    : job_(std::move(job)), operation_(std::move(operation)) {
  job_->post(operation_);
}

bool Work::is_completed() {
  if (!operation_->is_completed) job_->progress();
  return operation_->is_completed;
}

void Work::wait() {
  if (!operation_->is_completed) job_->wait(*operation_);
}

Communicator SplitWork::wait() {
  work_.wait();
  const std::shared_ptr<CommunicatorState>& made = work_.operation_->made;
  work_.job_->guarded([&] { made->connect(); });
  return {work_.job_, made};
}

Communicator::Communicator(std::shared_ptr<JobState> job, std::shared_ptr<CommunicatorState> state)
    : job_(std::move(job)), state_(std::move(state)) {}

int Communicator::rank() const { return state_->rank(); }
int Communicator::size() const { return state_->size(); }

Work Communicator::all_reduce(const Array& data) {
  const Buffer all = summable(buffer_of(*job_, data), "all_reduce");
  if (all.type == ElementType::bf16 && job_->backend().name == "mpi")
    refuse("MPI has no sum of bf16; use float, or another sync");
  return {job_, state_->collective(Collective::all_reduce, {all.count, all, 0, all, 0, all})};
}

Work Communicator::reduce_scatter(const ConstArray& input, const Array& output) {
  const Buffer all = summable(buffer_of(*job_, input), "reduce_scatter");
  const Buffer mine = buffer_of(*job_, output);
  require_blocks("reduce_scatter", all, mine, size());
  const int64_t at = rank() * mine.count;
  const bool is_in_place = all.slice({at, mine.count}).data() == mine.data();
  return {job_, state_->collective(Collective::reduce_scatter,
                                   {all.count, all, 0, mine, at,
                                    is_in_place ? std::optional(all) : std::nullopt})};
}

Work Communicator::all_gather(const ConstArray& input, const Array& output) {
  const Buffer mine = buffer_of(*job_, input);
  const Buffer all = buffer_of(*job_, output);
  require_blocks("all_gather", all, mine, size());
  return {job_, state_->collective(Collective::all_gather,
                                   {all.count, mine, rank() * mine.count, all, 0, all})};
}

Work Communicator::broadcast(const Array& data, int root) {
  require_member("root", root, size());
  const Buffer all = buffer_of(*job_, data);
  const Buffer input = all.slice({0, rank() == root ? all.count : 0});
  return {job_,
          state_->collective(Collective::broadcast, {all.count, input, 0, all, 0, all}, root)};
}

Work Communicator::all_to_all(const ConstArray& input, std::span<const int64_t> input_counts,
                              const Array& output, std::span<const int64_t> output_counts) {
  std::vector<PeerBuffer> out = blocks_of(*job_, input, input_counts, size());
  std::vector<PeerBuffer> in = blocks_of(*job_, output, output_counts, size());
  if (out[rank()].data.bytes() != in[rank()].data.bytes())
    refuse("in all_to_all, rank {} must expect from itself what it sends to itself", rank());
  return {job_, state_->all_to_all(std::move(out), std::move(in))};
}

Work Communicator::send(const ConstArray& data, int peer) {
  require_member("peer", peer, size());
  return {job_, state_->message(true, buffer_of(*job_, data), peer)};
}

Work Communicator::receive(const Array& data, int peer) {
  require_member("peer", peer, size());
  return {job_, state_->message(false, buffer_of(*job_, data), peer)};
}

Work Communicator::barrier() { return {job_, state_->barrier()}; }

// Two at once could take the same channel.
SplitWork Communicator::split(int color, int key) {
  job_->require_open();
  if (job_->is_splitting()) refuse("a split is under way; wait for it before the next");
  return SplitWork({job_, state_->split(color, key)});
}

Job::Job(const JobOptions& options)
    : state_(std::make_shared<JobState>(options)),
      world_(state_, state_->world()),
      exceptions_(std::uncaught_exceptions()) {
  state_->bootstrap().before_end([weak = std::weak_ptr(state_)] {
    if (const std::shared_ptr<JobState> state = weak.lock()) state->close_quietly();
  });
}

Job::~Job() {
  if (std::uncaught_exceptions() > exceptions_)
    state_->abandon({Fault::failed, "the job was left by an exception"});
  state_->close_quietly();
}

// The barrier keeps operations moving until all ranks are here.
std::byte* Job::allocate_bytes(size_t bytes) {
  world_.barrier().wait();
  return state_->guarded([&] { return state_->allocate(static_cast<int64_t>(bytes)).data(); });
}

std::vector<std::string> Job::notes() const { return state_->notes(); }

void Job::close() { state_->close(); }

}  // namespace synclab
