// A block of a grid's points, located in the input with vectors over the points.
#pragma once

#include <algorithm>

#include "common/grid_sample.h"

namespace detcli {

constexpr int64_t kBlock = 64;

template <int D, class T>
class Planes;

// Up to kBlock consecutive points of one image, with the offset and weight of each corner.
template <int D, class T>
class Block {
 public:
  static constexpr int kCorners = 1 << D;

  static int64_t per_image(const Array& grid) { return ceil_div(grid.shape[1], kBlock); }

  Block(const Array& grid, int64_t index, const Array& input, GridMode mode)
      : image(index / per_image(grid)),
        first(index % per_image(grid) * kBlock),
        count(lesser(kBlock, grid.shape[1] - first)),
        space(input),
        nearest_(mode.nearest) {
    const T* coordinates = grid.data<T>() + (image * grid.shape[1] + first) * D;
    T filled[kBlock * D];
    if (count < kBlock) {
      std::fill(std::copy_n(coordinates, count * D, filled), filled + kBlock * D, T(0));
      coordinates = filled;
    }
    switch (mode.padding) {
      case Padding::Zeros:
        locate_all<Padding::Zeros>(coordinates, mode.align_corners);
        break;
      case Padding::Border:
        locate_all<Padding::Border>(coordinates, mode.align_corners);
        break;
      default:
        locate_all<Padding::Reflection>(coordinates, mode.align_corners);
    }
    for (int corner = 0; corner < kCorners; ++corner) {
      steps_[corner] = 0;
      for (int axis = 0; axis < D; ++axis)
        steps_[corner] += (corner >> axis & 1) * space.strides[axis];
    }
  }

  HOST_DEVICE void position(int64_t p, Position<T> (&point)[D]) const {
    for (int axis = 0; axis < D; ++axis)
      point[axis] = {lows_[axis][p], shares_[axis][p], slopes_[axis][p]};
  }

  // Calls use(offset, more offsets, weights, corners) for point p. Nearly all points have every
  // corner inside, and then the number of corners is a constant that the compiler can unroll.
  template <class Use>
  HOST_DEVICE void with_corners(int64_t p, Use use) const {
    T weights[kCorners] = {1};
    int64_t offset = 0;
    bool interior = true;
    for (int axis = 0; axis < D; ++axis) {
      interior &= uint64_t(int64_t(lows_[axis][p])) < uint64_t(space.sizes[axis] - !nearest_);
      offset += lows_[axis][p] * space.strides[axis];
      for (int corner = 0; corner < 1 << axis; ++corner) {
        weights[corner + (1 << axis)] = weights[corner] * shares_[axis][p];
        weights[corner] *= 1 - shares_[axis][p];
      }
    }
    if (interior)
      return nearest_ ? use(offset, steps_, weights, 1) : use(offset, steps_, weights, kCorners);
    Position<T> point[D];
    position(p, point);
    int64_t offsets[kCorners];
    T edge_weights[kCorners];
    int corners = 0;
    for_each_corner(point, space, nearest_, [&](int64_t at, T weight, int) {
      offsets[corners] = at;
      edge_weights[corners++] = weight;
    });
    use(0, offsets, edge_weights, corners);
  }

  const int64_t image, first, count;
  const Space<D> space;

 private:
  friend class Planes<D, T>;

  template <Padding kPadding>
  void locate_all(const T* coordinates, bool align_corners) {
    if (nearest_)
      locate_all<kPadding, true>(coordinates, align_corners);
    else
      locate_all<kPadding, false>(coordinates, align_corners);
  }

  template <Padding kPadding, bool kNearest>
  void locate_all(const T* __restrict coordinates, bool align_corners) {
    for (int axis = 0; axis < D; ++axis) {
      const T size = T(space.sizes[axis]);
      for (int p = 0; p < kBlock; ++p) {
        const T along = coordinates[p * D + axis];
        const Position<T> at = locate(along, size, {kNearest, kPadding, align_corners});
        lows_[axis][p] = at.low;
        shares_[axis][p] = at.share;
        slopes_[axis][p] = at.slope;
      }
    }
  }

  const bool nearest_;
  int lows_[D][kBlock];
  T shares_[D][kBlock], slopes_[D][kBlock];
  int64_t steps_[kCorners];
};

}  // namespace detcli
