#include "comm/nccl/nccl_all_to_all.h"

#include "comm/nccl/communicator.h"

namespace synclab {
namespace {

class NcclAllToAll final : public AllToAll {
 public:
  NcclAllToAll(Transport& transport, const Group& group)
      : communicator_(transport, group, Stream::tokens) {}

  // Each call holds its stream until the peer's has begun, unless they are one group.
  void start(std::span<const PeerBuffer> out, std::span<PeerBuffer> in) override {
    communicator_.enqueue(
        "ncclGroupEnd", std::nullopt, [&](const Nccl& nccl, void* members, void* stream) {
          nccl.check(nccl.group_start(), "ncclGroupStart");
          for (const auto& [member, data, is_at_most] : out) {
            nccl.check(nccl.send(data.data(), data.bytes(), Nccl::kInt8, member, members, stream),
                       "ncclSend");
          }
          for (const auto& [member, data, is_at_most] : in) {
            nccl.check(
                nccl.receive(data.data(), data.bytes(), Nccl::kInt8, member, members, stream),
                "ncclRecv");
          }
          return nccl.group_end();
        });
  }

  bool advance() override { return communicator_.is_done(); }

 private:
  NcclCommunicator communicator_;
};

}  // namespace

std::unique_ptr<AllToAll> make_nccl_all_to_all(Transport& transport, const Group& group) {
  return std::make_unique<NcclAllToAll>(transport, group);
}

}  // namespace synclab
