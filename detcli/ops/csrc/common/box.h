// Box geometry, for one box or for a vector of them.
#pragma once

#include <cmath>
#include <limits>

#include "common/array.h"

namespace detcli {

template <class T>
struct Box {
  T x1, y1, x2, y2;

  // A box with a reversed corner has none.
  HOST_DEVICE T area() const { return greater(x2 - x1, T(0)) * greater(y2 - y1, T(0)); }

  HOST_DEVICE bool finite() const {
    return is_finite(x1) && is_finite(y1) && is_finite(x2) && is_finite(y2);
  }
};

// 0 where the ratio is undefined: two empty boxes, or a coordinate that is not finite.
template <class T>
HOST_DEVICE T iou(const Box<T>& a, T area_a, const Box<T>& b, T area_b) {
  const Box<T> shared{greater(a.x1, b.x1), greater(a.y1, b.y1), lesser(a.x2, b.x2),
                      lesser(a.y2, b.y2)};
  const T overlap = shared.area();
  return greater(overlap / (area_a + area_b - overlap), T(0));
}

// The area to pass to `iou`: NaN for a box that is not finite, which makes its IoU 0.
template <class T>
HOST_DEVICE T checked_area(const Box<T>& box) {
  return box.area() +
         ((box.x1 - box.x1) + (box.y1 - box.y1) + (box.x2 - box.x2) + (box.y2 - box.y2));
}

// The largest T not above `threshold`. A T exceeds the one exactly when it exceeds the other.
template <class T>
T rounded_down(double threshold) {
  const T nearest = static_cast<T>(clamped(threshold, -1.0, 2.0));
  return nearest > threshold ? std::nextafter(nearest, T(-2)) : nearest;
}

}  // namespace detcli
