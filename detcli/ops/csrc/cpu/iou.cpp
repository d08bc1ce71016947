#include <algorithm>
#include <vector>

#include "common/kernels.h"
#include "cpu/box_lanes.h"
#include "cpu/parallel.h"

namespace detcli {
namespace {

template <class T>
std::vector<BoxLanes<T>> in_lanes(const Box<T>* boxes, int64_t count) {
  std::vector<BoxLanes<T>> lanes(ceil_div(count, kLanes));
  for (int64_t i = 0; i < count; ++i) lanes[i / kLanes].set(i % kLanes, boxes[i]);
  return lanes;
}

template <class T>
void fill_ious(const Box<T>* boxes1, int64_t rows, const Box<T>* boxes2, int64_t columns, T* ious) {
  const auto lanes = in_lanes(boxes2, columns);
  const int64_t whole = columns / kLanes, rest = columns % kLanes;
  parallel_for(rows, 2 * columns, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const Probe<T> box(boxes1[row]);
      T* out = ious + row * columns;
      for (int64_t i = 0; i < whole; ++i) box.iou_with(lanes[i]).store(out + i * kLanes);
      if (rest) {
        T last[kLanes];
        box.iou_with(lanes[whole]).store(last);
        std::copy_n(last, rest, out + whole * kLanes);
      }
    }
  });
}

}  // namespace

void box_iou(const Array& boxes1, const Array& boxes2, const Array& ious) {
  with_real_type(boxes1, [&](auto zero) {
    using T = decltype(zero);
    fill_ious(boxes1.data<Box<T>>(), boxes1.shape[0], boxes2.data<Box<T>>(), boxes2.shape[0],
              ious.data<T>());
  });
}

}  // namespace detcli
