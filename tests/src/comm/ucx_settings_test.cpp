#include <gtest/gtest.h>

#include "comm/ucx/ucx_fabric.h"

namespace synclab {
namespace {

TEST(UcxSettings, AnRdmaPortIsOfUseOnlyWithATransportForIt) {
  for (const char* transports : {"", "all", "rc,sm,self", "dc_x,cuda", "ib", "^tcp", "^ud"})
    EXPECT_TRUE(allows_rdma(transports)) << transports;
  for (const char* transports : {"tcp,self", "tcp,cuda,sm", "cuda_ipc,tcp", "^ib", "^rc,ud,dc"})
    EXPECT_FALSE(allows_rdma(transports)) << transports;
}

}  // namespace
}  // namespace synclab
