// Device::gemm() for a device that has multiply(). gemm.cpp has the reverse too.
#pragma once

#include "device/device.h"

namespace synclab::compat {

// With `inputs` bf16, the operands are rounded first, and the call waits for the product.
void gemm(Device& device, Stream stream, const Gemm& product,
          ElementType inputs = ElementType::f32);

}  // namespace synclab::compat
