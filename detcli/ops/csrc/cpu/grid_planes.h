// Reads planar features, such as an RGB image, with vectors over a block's points.
#pragma once

#include "cpu/grid_block.h"
#include "cpu/simd.h"

namespace detcli {

// Vectors serve the points with every corner inside. The few on an edge are left to the caller.
template <int D, class T>
class Planes {
 public:
  using V = Vec<T>;
  static constexpr int kCorners = 1 << D;

  explicit Planes(const Block<D, T>& block) : block_(block) {
    unsigned sizes[D], strides[D];
    const unsigned reach = !block.nearest_;
    for (int axis = 0; axis < D; ++axis) {
      sizes[axis] = unsigned(block.space.sizes[axis]);
      strides[axis] = unsigned(block.space.strides[axis]);
      has_interior_ &= sizes[axis] > reach;
    }
    for (int p = 0; p < kBlock; ++p) {
      unsigned offset = 0, interior = 1, touches = 1;
      for (int axis = 0; axis < D; ++axis) {
        const unsigned low = block.lows_[axis][p];
        offset += low * strides[axis];
        interior &= low < sizes[axis] - reach;
        touches &= low + reach < sizes[axis] + reach;
      }
      offsets_[p] = interior ? offset : 0;
      interior_[p] = interior ? 1 : 0;
      on_edge_[p] = touches - interior;
      edges_ += touches - interior;
    }
  }

  // The pixels around eight points from p on, or 0 for a point that is not in the interior.
  HOST_DEVICE void read(const T* plane, int p, V (&pixels)[kCorners]) const {
    const int64_t* steps = block_.steps_;
    for (V& pixel : pixels) pixel = V(0);
    if (!has_interior_) return;
    if (block_.nearest_) pixels[0] = V::gather(plane, offsets_ + p);
    for (int i = 0; i < kCorners && !block_.nearest_; i += 2) {
      if (steps[1] == 1) {
        V::gather_pairs(plane + steps[i], offsets_ + p, pixels[i], pixels[i + 1]);
      } else {
        for (int j = i; j < i + 2; ++j) pixels[j] = V::gather(plane + steps[j], offsets_ + p);
      }
    }
    for (V& pixel : pixels) pixel = where_above(V::load(interior_ + p), V(0), pixel, V(0));
  }

  HOST_DEVICE void weigh(int p, V (&weights)[kCorners]) const {
    weights[0] = V(1);
    for (int axis = 0; axis < D; ++axis) {
      const V share = V::load(block_.shares_[axis] + p);
      for (int corner = 0; corner < 1 << axis; ++corner) {
        weights[corner + (1 << axis)] = weights[corner] * share;
        weights[corner] = weights[corner] * (V(1) - share);
      }
    }
  }

  template <class Visit>
  void for_each_on_edge(Visit visit) const {
    for (int p = 0; edges_ && p < block_.count; ++p) {
      if (on_edge_[p]) visit(p);
    }
  }

 private:
  const Block<D, T>& block_;
  int offsets_[kBlock], on_edge_[kBlock], edges_ = 0;
  T interior_[kBlock];
  bool has_interior_ = true;
};

}  // namespace detcli
