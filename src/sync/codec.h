// A wire format: how fp32 values travel. The collectives and the parameter server use the same one,
// and the transport sums values as they are encoded.
#pragma once

#include <span>

#include "device/formats.h"

namespace synclab {

class Codec : public Interface {
 public:
  virtual const char* name() const = 0;  // as --wire takes it
  virtual ElementType type() const = 0;  // of the encoded values

  // Sums stay finite, and do not wrap, below this size.
  virtual float limit() const = 0;

  // `wire` has an element for each value.
  virtual void encode(Device& device, Stream stream, const Buffer& values, const Buffer& wire,
                      const RangeCheck& check) const = 0;
  virtual void decode(Device& device, Stream stream, const Buffer& wire,
                      const Buffer& values) const = 0;
};

// All that there are. Each has a type of its own, by which a buffer says how it is encoded.
std::span<const Codec* const> codecs();

const Codec& codec_of(ElementType wire);

}  // namespace synclab
