// NCCL's all-reduce, sends and receives between ranks of one process.
#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "device/kernels/wire.h"
#include "tests/cuda/standin/standin.h"

// Where the real header is at hand, it vouches for the numbers that the product declares itself.
#if __has_include(<nccl.h>)
#include <nccl.h>
static_assert(sizeof(ncclUniqueId) == 128 && ncclFloat32 == 7 && ncclSum == 0 && ncclSuccess == 0);
static_assert(ncclInt8 == 0 && ncclInt64 == 4 && ncclBfloat16 == 9);
static_assert(ncclInvalidArgument == 4 && ncclInvalidUsage == 5);
#endif

namespace standin {

using Id = std::array<char, 128>;
constexpr int kInvalidArgument = 4;
constexpr int kInvalidUsage = 5;

struct Operation {
  size_t count = 0;
  int type = 0;
  std::map<int, const void*> arrived;  // by rank, once its stream is there
  std::vector<char> sum;

  template <class T, class Add>
  void add_up(Add add) {
    std::vector<T> sums(count);
    for (const auto& [rank, terms] : arrived) {
      std::transform(sums.begin(), sums.end(), static_cast<const T*>(terms), sums.begin(), add);
    }
    sum.assign(reinterpret_cast<char*>(sums.data()), reinterpret_cast<char*>(sums.data() + count));
  }
};

// A send and its receive.
struct Transfer {
  size_t bytes = 0;
  const void* from = nullptr;
  void* to = nullptr;
  std::array<bool, 2> has_begun{};  // the receiver's stream has got there, and the sender's
  bool is_copied = false;
};

struct Communicator {
  // By sender, receiver and whether it is a send: calls that still lack their other side.
  std::map<std::tuple<int, int, bool>, std::deque<std::shared_ptr<Transfer>>> unmatched;
  std::set<int> gpus;
  std::map<int64_t, std::weak_ptr<Operation>> operations;
};

struct Member {
  std::shared_ptr<Communicator> shared;
  int ranks;
  int rank;
  int64_t calls = 0;
};

// These bear NCCL's symbols, whether or not its header has declared them.
int get_version(int* code) asm("ncclGetVersion");
const char* get_error_string(int status) asm("ncclGetErrorString");
int get_unique_id(Id* id) asm("ncclGetUniqueId");
int init_rank(Member** member, int ranks, Id id, int rank) asm("ncclCommInitRank");
int get_async_error(Member* member, int* status) asm("ncclCommGetAsyncError");
int abort_communicator(Member* member) asm("ncclCommAbort");
int all_reduce(const void* from, void* to, size_t count, int type, int operation, Member* member,
               cudaStream_t stream) asm("ncclAllReduce");

int send(const void* from, size_t count, int type, int peer, Member* member,
         cudaStream_t stream) asm("ncclSend");
int receive(void* to, size_t count, int type, int peer, Member* member,
            cudaStream_t stream) asm("ncclRecv");
int group_start() asm("ncclGroupStart");
int group_end() asm("ncclGroupEnd");

int get_version(int* code) {
  *code = 20000 + 9900;
  return 0;
}

const char* get_error_string(int status) {
  return status == kInvalidUsage ? "invalid usage" : "invalid argument";
}

int get_unique_id(Id* id) {
  static int64_t made = 0;
  *id = {};
  std::memcpy(id->data(), &++made, sizeof made);
  return 0;
}

int init_rank(Member** member, int ranks, Id id, int rank) {
  static std::map<Id, std::shared_ptr<Communicator>> all;
  if (rank < 0 || rank >= ranks || id == Id{}) return kInvalidArgument;
  auto& shared = all[id];
  if (!shared) shared = std::make_shared<Communicator>();
  if (!shared->gpus.insert(current_gpu()).second) return kInvalidUsage;
  *member = new Member{shared, ranks, rank};
  return 0;
}

int get_async_error(Member* /*member*/, int* status) {
  *status = 0;
  return 0;
}

int abort_communicator(Member* member) {
  delete member;
  return 0;
}

int all_reduce(const void* from, void* to, size_t count, int type, int operation, Member* member,
               cudaStream_t stream) {
  const std::map<int, size_t> sizes{{4, 8}, {7, 4}, {9, 2}};
  if (!sizes.contains(type) || operation != 0) return kInvalidArgument;
  std::weak_ptr<Operation>& slot = member->shared->operations[member->calls++];
  const auto call =
      slot.expired() ? std::make_shared<Operation>(Operation{count, type}) : slot.lock();
  slot = call;
  if (call->count != count || call->type != type) {
    violation("the ranks of an NCCL call differ in their counts or types");
  }
  const void* terms = behind(from, sizes.at(type) * count);
  auto* result = static_cast<char*>(behind(to, sizes.at(type) * count));

  const auto all_there = [call, terms, rank = member->rank, ranks = member->ranks] {
    call->arrived[rank] = terms;
    return std::ssize(call->arrived) == ranks;
  };
  const auto finish = [call, result] {
    using synclab::kernels::Bf16;
    if (call->sum.empty() && call->type == 4) call->add_up<int64_t>(std::plus());
    if (call->sum.empty() && call->type == 7) call->add_up<float>(std::plus());
    if (call->sum.empty() && call->type == 9) {
      call->add_up<Bf16>([](Bf16 a, Bf16 b) { return Bf16::encode(a.decode() + b.decode()); });
    }
    std::ranges::copy(call->sum, result);
  };
  return enqueue(stream, finish, all_there) == cudaSuccess ? 0 : kInvalidArgument;
}

namespace {

// The calls since the outermost ncclGroupStart. No fiber gives way inside a group.
struct OpenGroup {
  int depth = 0;
  cudaStream_t stream = nullptr;
  std::vector<std::pair<std::shared_ptr<Transfer>, bool>> calls;  // and whether each is a send
};

OpenGroup& open_group() {
  static OpenGroup group;
  return group;
}

int add_call(bool sends, const void* data, size_t count, int type, int peer, Member* member,
             cudaStream_t stream) {
  if (type != 0 || peer < 0 || peer >= member->ranks) return kInvalidArgument;
  const auto [src, dst] = sends ? std::pair(member->rank, peer) : std::pair(peer, member->rank);
  auto& others = member->shared->unmatched[{src, dst, !sends}];
  const auto transfer =
      others.empty() ? std::make_shared<Transfer>(Transfer{count}) : others.front();
  others.empty() ? member->shared->unmatched[{src, dst, sends}].push_back(transfer)
                 : others.pop_front();
  if (transfer->bytes != count) violation("an NCCL send and its receive differ in their counts");
  if (sends) transfer->from = behind(data, count);
  if (!sends) transfer->to = behind(data, count);

  group_start();
  OpenGroup& group = open_group();
  if (!group.calls.empty() && group.stream != stream)
    violation("only groups on one stream are stood in for");
  group.stream = stream;
  group.calls.emplace_back(transfer, sends);
  return group_end();
}

}  // namespace

int send(const void* from, size_t count, int type, int peer, Member* member, cudaStream_t stream) {
  return add_call(true, from, count, type, peer, member, stream);
}

int receive(void* to, size_t count, int type, int peer, Member* member, cudaStream_t stream) {
  return add_call(false, to, count, type, peer, member, stream);
}

int group_start() {
  ++open_group().depth;
  return 0;
}

// A group holds its stream until the other side of each of its calls has begun too.
int group_end() {
  if (open_group().depth == 0) return kInvalidUsage;
  if (--open_group().depth > 0) return 0;
  const OpenGroup group = std::exchange(open_group(), {});
  if (group.calls.empty()) return 0;
  const auto all_there = [calls = group.calls] {
    for (const auto& [transfer, sends] : calls) transfer->has_begun[sends ? 1 : 0] = true;
    return std::ranges::all_of(calls, [](const auto& call) {
      return call.first->has_begun[0] && call.first->has_begun[1];
    });
  };
  const auto finish = [calls = group.calls] {
    for (const auto& [transfer, sends] : calls) {
      if (!std::exchange(transfer->is_copied, true))
        std::memcpy(transfer->to, transfer->from, transfer->bytes);
    }
  };
  return enqueue(group.stream, finish, all_there) == cudaSuccess ? 0 : kInvalidArgument;
}

}  // namespace standin
