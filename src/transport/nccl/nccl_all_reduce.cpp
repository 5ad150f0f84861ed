#include "transport/nccl/nccl_all_reduce.h"

#include "transport/nccl/communicator.h"

namespace synclab {
namespace {

class NcclAllReduce final : public AllReduce {
 public:
  NcclAllReduce(Transport& transport, const Group& group, Stream stream)
      : communicator_(transport, group, stream) {}

  void start(const Buffer& data) override {
    int type = data.type == ElementType::bf16 ? Nccl::kBfloat16 : Nccl::kFloat32;
    if (data.type == ElementType::fixed64) type = Nccl::kInt64;
    communicator_.enqueue("ncclAllReduce", [&](const Nccl& nccl, void* members, void* stream) {
      return nccl.all_reduce(data.data(), data.data(), data.count, type, Nccl::kSum, members,
                             stream);
    });
  }

  bool advance() override { return communicator_.is_done(); }
  bool is_counted() const override { return false; }

 private:
  NcclCommunicator communicator_;
};

}  // namespace

std::string nccl_version() {
  const Nccl nccl;
  int code = 0;
  nccl.check(nccl.get_version(&code), "ncclGetVersion");
  const int major_unit = code < 20900 ? 1000 : 10000;
  return fmt::format("{}.{}.{}", code / major_unit, code % major_unit / 100, code % 100);
}

std::unique_ptr<AllReduce> make_nccl_all_reduce(Transport& transport, const Group& group,
                                                Stream stream) {
  return std::make_unique<NcclAllReduce>(transport, group, stream);
}

}  // namespace synclab
