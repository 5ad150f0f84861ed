#include "device/tiled_attention.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "device/carver.h"
#include "device/formats.h"

namespace synclab {
namespace {

// The queries of a tile: a core's cache holds its scores, and a GPU needs more to be busy.
int64_t tile_rows(bool on_gpu) { return on_gpu ? 256 : 128; }

// A product takes a batch of evenly spaced matrices: one head in all sequences, or in one sequence
// a query head for each key, whichever are more.
bool batches_sequences(const AttentionShape& s) { return s.sequences > s.kv_heads; }
int64_t batch_of(const AttentionShape& s) { return std::max(s.sequences, s.kv_heads); }

int64_t kv_width(const AttentionShape& s) { return s.qkv_width() - s.keys_offset(); }

struct Workspace {
  Workspace(const AttentionShape& s, bool on_gpu, Carver& memory) {
    const int64_t count =
        batch_of(s) * std::min(s.length, tile_rows(on_gpu)) * round_up(s.length, 16);
    p = scores = memory.take_floats(count);
    ds = dp = memory.take_floats(count);
    if (s.type == ElementType::f32) return;
    p = memory.take(count, s.type);
    ds = memory.take(count, s.type);
    d_kv = memory.take_floats(s.tokens() * kv_width(s));
  }

  float* scores;
  float* dp;

  // In bf16 the operands of the next products need room of their own, and so do the gradients of
  // keys and values, which are sums over the tiles.
  View p;
  View ds;
  float* d_kv = nullptr;
};

class Tiling {
 public:
  Tiling(Device& device, Stream stream, const AttentionCall& call, const Workspace& workspace)
      : device_(device), stream_(stream), call_(call), s_(call.shape), w_(workspace) {}

  void run() {
    const int64_t rows = tile_rows(device_.runs_beside_host());
    const int64_t tiles = ceil_div(s_.length, rows);
    for (int64_t outer = 0; outer < std::min(s_.sequences, s_.kv_heads); ++outer) {
      (batches_sequences(s_) ? kv_head_ : sequence_) = outer;
      for (int64_t i = 0; i < group() * tiles; ++i) {
        // The last queries come first. They see every key, so they begin every sum.
        queries_ = Range{0, s_.length}.block(tiles - 1 - i % tiles, rows);
        head_ = kv_head_ * group() + i / tiles;
        call_.is_backward ? backward(i > 0) : forward();
      }
    }
    if (!call_.is_backward || s_.type == ElementType::f32) return;
    const View to = call_.d_qkv + s_.keys_offset();
    device_.launch(stream_,
                   kernels::CopyRows<kernels::Bf16>{w_.d_kv, to.as<kernels::Bf16>(), s_.tokens(),
                                                    kv_width(s_), kv_width(s_), s_.qkv_width()});
  }

 private:
  void forward() {
    compute_scores();
    with_element(s_.type, [&]<class T>(T) {
      device_.launch(stream_, kernels::TileSoftmax<T>{score_tile(), w_.p.as<T>(), keys()});
    });
    multiply(tile(w_.p), values(), outputs(call_.out), queries_.count, s_.value_size, keys());
  }

  // With O = P V:  dP = dO V^T  and  dV = P^T dO.  With S = Q K^T:  dQ = dS K  and  dK = dS^T Q.
  void backward(bool adds) {
    const int64_t rows = queries_.count;
    const MatrixView d_out = outputs(call_.d_out);
    compute_scores();
    multiply(d_out, transpose(values()), tile(w_.dp), rows, keys(), s_.value_size);
    with_element(s_.type, [&]<class T>(T) {
      device_.launch(stream_, kernels::TileSoftmaxBackward<T>{score_tile(), w_.dp, w_.p.as<T>(),
                                                              w_.ds.as<T>(), keys()});
    });
    multiply(tile(w_.ds), key_heads(), queries(call_.d_qkv), rows, s_.key_size, keys());

    const bool in_place = s_.type == ElementType::f32;
    const View d_keys = in_place ? call_.d_qkv + s_.keys_offset() : View(w_.d_kv);
    const View d_values = d_keys + s_.kv_heads * s_.key_size;
    const int64_t width = in_place ? s_.qkv_width() : kv_width(s_);
    multiply(transpose(tile(w_.ds)), queries(call_.qkv), shared(d_keys, width, s_.key_size), keys(),
             s_.key_size, rows, adds);
    multiply(transpose(tile(w_.p)), d_out, shared(d_values, width, s_.value_size), keys(),
             s_.value_size, rows, adds);
  }

  void compute_scores() {
    multiply(queries(call_.qkv), transpose(key_heads()), tile(w_.scores), queries_.count, keys(),
             s_.key_size);
  }

  void multiply(const MatrixView& a, const MatrixView& b, const MatrixView& c, int64_t m, int64_t n,
                int64_t k, bool adds = false) {
    device_.multiply(stream_, {a, b, c, m, n, k, batch_of(s_), adds});
  }

  int64_t group() const { return s_.heads / s_.kv_heads; }
  int64_t keys() const { return queries_.end(); }

  // A head in an array with a row for each token. The next in a sequence is `step` further on.
  MatrixView head(View first, int64_t width, int64_t position, int64_t step) const {
    return {first + (sequence_ * s_.length + position) * width, false, width,
            batches_sequences(s_) ? s_.length * width : step};
  }
  MatrixView own(View array, int64_t width, int64_t size) const {
    return head(array + head_ * size, width, queries_.begin, group() * size);
  }
  MatrixView shared(View array, int64_t width, int64_t size) const {
    return head(array + kv_head_ * size, width, 0, size);
  }

  MatrixView queries(View qkv) const { return own(qkv, s_.qkv_width(), s_.key_size); }
  MatrixView outputs(View out) const { return own(out, s_.out_width(), s_.value_size); }
  MatrixView key_heads() const {
    return shared(call_.qkv + s_.keys_offset(), s_.qkv_width(), s_.key_size);
  }
  MatrixView values() const {
    return shared(call_.qkv + s_.values_offset(), s_.qkv_width(), s_.value_size);
  }

  int64_t stride() const { return round_up(keys(), 16); }
  MatrixView tile(View array) const { return {array, false, stride(), queries_.count * stride()}; }

  kernels::ScoreTile score_tile() const {
    return {w_.scores,
            call_.log_sums + (sequence_ * s_.heads + head_) * s_.length + queries_.begin,
            (batches_sequences(s_) ? s_.heads : group()) * s_.length,
            batch_of(s_),
            queries_.count,
            stride(),
            1 / std::sqrt(static_cast<float>(s_.key_size))};
  }

  Device& device_;
  Stream stream_;
  const AttentionCall& call_;
  const AttentionShape& s_;
  Workspace w_;

  // Of the first matrix in the batch.
  int64_t sequence_ = 0;
  int64_t kv_head_ = 0;
  int64_t head_ = 0;
  Range queries_;
};

}  // namespace

int64_t tiled_workspace_bytes(const AttentionShape& shape, bool on_gpu) {
  Carver memory;
  const Workspace measured(shape, on_gpu, memory);
  return memory.used_bytes();
}

void tiled_attention(Device& device, Stream stream, const AttentionCall& call) {
  if (call.shape.tokens() == 0) return;
  Carver memory(call.workspace.data());
  const Workspace workspace(call.shape, device.runs_beside_host(), memory);
  if (memory.used_bytes() > call.workspace.bytes())
    throw std::logic_error("attention's workspace is too small");
  Tiling(device, stream, call, workspace).run();
}

}  // namespace synclab
