// Where grid_sample reads its input. It has D = 2 or 3 spatial axes, here in the grid's order: x
// first.
#pragma once

#include <cmath>
#include <type_traits>

#include "common/array.h"

namespace detcli {

// The same numbers as PyTorch gives them.
enum class Padding { Zeros, Border, Reflection };

struct GridMode {
  bool nearest;
  Padding padding;
  bool align_corners;
};

// A coordinate lies `share` of the way from pixel `low` to the next, and moves `slope` pixels for
// each unit of the grid. Either pixel may be outside the input.
template <class T>
struct Position {
  int low;
  T share, slope;
};

// Free of branches on the data, so that a loop over it is vectorised.
template <class T>
HOST_DEVICE Position<T> locate(T coordinate, T size, GridMode mode) {
  const T span = mode.align_corners ? size - 1 : size, edge = mode.align_corners ? T(0) : T(-0.5);
  T slope = span / 2, at = (coordinate + 1) * slope;
  if (mode.padding == Padding::Reflection) {
    const T distance = std::fabs(at), folds = std::floor(distance / span);
    const T rest = distance - folds * span;
    const bool mirrored = folds != 2 * std::floor(folds / 2);
    slope = mirrored != (at < 0) ? -slope : slope;
    at = mirrored ? span - rest : rest;
  }
  at += edge;
  if (mode.padding != Padding::Zeros) {
    slope = (at > 0) & (at < size - 1) ? slope : T(0);
    at = clamped(at, T(0), size - 1);
  }
  at = is_finite(coordinate) ? clamped(at, T(-2), size + 1) : T(-2);
  const T low = mode.nearest ? std::nearbyint(at) : std::floor(at);
  return {int(low), mode.nearest ? T(0) : at - low, mode.nearest ? T(0) : slope};
}

// The spatial axes of an (N, C, [depth,] height, width) array.
template <int D>
struct Space {
  int64_t sizes[D], strides[D];

  HOST_DEVICE explicit Space(const Array& array) {
    for (int axis = 0; axis < D; ++axis) {
      sizes[axis] = array.shape[D + 1 - axis];
      strides[axis] = array.strides[D + 1 - axis];
    }
  }
};

// Calls visit(offset, weight, corner) for each pixel around a point that lies inside the input.
// Bit i of `corner` says that it is the higher of the two along axis i.
template <int D, class T, class Visit>
HOST_DEVICE void for_each_corner(const Position<T> (&point)[D], const Space<D>& space, bool nearest,
                                 Visit visit) {
  for (int corner = 0; corner < (nearest ? 1 : 1 << D); ++corner) {
    int64_t offset = 0;
    T weight = 1;
    bool inside = true;
    for (int axis = 0; axis < D; ++axis) {
      const int higher = corner >> axis & 1, index = point[axis].low + higher;
      inside &= index >= 0 && index < space.sizes[axis];
      offset += index * space.strides[axis];
      weight *= higher ? point[axis].share : 1 - point[axis].share;
    }
    if (inside) visit(offset, weight, corner);
  }
}

// How fast a corner's weight changes with the grid's coordinate along `along`.
template <int D, class T>
HOST_DEVICE T weight_slope(const Position<T> (&point)[D], int corner, int along) {
  T slope = corner >> along & 1 ? point[along].slope : -point[along].slope;
  for (int axis = 0; axis < D; ++axis) {
    if (axis != along) slope *= corner >> axis & 1 ? point[axis].share : 1 - point[axis].share;
  }
  return slope;
}

// Calls `body` with the number of spatial axes, as a type.
template <class Body>
void with_axis_count(const Array& input, Body body) {
  if (input.dims == 4) return body(std::integral_constant<int, 2>());
  return body(std::integral_constant<int, 3>());
}

}  // namespace detcli
