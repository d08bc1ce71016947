// The kernels that every backend implements. Python allocates the outputs, which come last.
#pragma once

#include "common/array.h"

namespace detcli {

// boxes1 (N, 4) and boxes2 (M, 4) give ious (N, M). All are contiguous.
void box_iou(const Array& boxes1, const Array& boxes2, const Array& ious);

}  // namespace detcli
