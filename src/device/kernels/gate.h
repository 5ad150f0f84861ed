// A gated activation, y = f(gate) up, where f(x) = x s and s = sigmoid(a x + b x^3).
#pragma once

#include "device/kernels/body.h"

namespace synclab::kernels {

struct Activation {
  float a = 0;
  float b = 0;

  template <class Pack>
  SYNCLAB_BODY Pack sigmoid(Pack x) const {
    return 1.0F / (exp(x * (x * x * -b - a)) + 1.0F);
  }
};

// GELU in its tanh form: since 1 + tanh(u) = 2 sigmoid(2u), a = 2 sqrt(2 / pi) and b = 0.044715 a.
inline constexpr Activation kGelu{1.5957691216F, 0.044715F * 1.5957691216F};

// Gated, this is SwiGLU.
inline constexpr Activation kSilu{1, 0};

template <class T>
struct GateAs {
  Activation f;
  const T* gate_up = nullptr;  // [rows, 2 width]: in each row the gates, then the ups
  T* y = nullptr;              // out [rows, width]
  int64_t rows = 0;
  int64_t width = 0;

  SYNCLAB_ANYWHERE int64_t items() const { return rows; }

  template <class Team>
  SYNCLAB_BODY void operator()(Team team, int64_t row) const {
    const T* in = gate_up + row * 2 * width;
    team.for_each(width, [&, f = f](auto at) {
      const auto gate = at.load(in);
      at.store(y + row * width, gate * f.sigmoid(gate) * at.load(in + width));
    });
  }
};
using Gate = GateAs<float>;

// f'(x) = s + x s (1 - s) (a + 3 b x^2).
template <class T>
struct GateBackwardAs {
  Activation f;
  const T* gate_up = nullptr;
  const T* dy = nullptr;
  T* d_gate_up = nullptr;  // out
  int64_t rows = 0;
  int64_t width = 0;
  T* y = nullptr;  // optional out: forward's result again, so that it need not be kept; may be dy

  SYNCLAB_ANYWHERE int64_t items() const { return rows; }

  template <class Team>
  SYNCLAB_BODY void operator()(Team team, int64_t row) const {
    const T* in = gate_up + row * 2 * width;
    T* out = d_gate_up + row * 2 * width;
    team.for_each(width, [&, f = f](auto at) {
      const auto gate = at.load(in);
      const auto up = at.load(in + width);
      const auto d = at.load(dy + row * width);
      const auto s = f.sigmoid(gate);
      const auto slope = s + gate * s * (1.0F - s) * (gate * gate * (3 * f.b) + f.a);
      at.store(out, d * up * slope);
      at.store(out + width, d * gate * s);
      if (y != nullptr) at.store(y + row * width, gate * s * up);
    });
  }
};
using GateBackward = GateBackwardAs<float>;

}  // namespace synclab::kernels
