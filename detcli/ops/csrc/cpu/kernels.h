// The kernels that only the CPU has, or has in a form of its own.
#pragma once

#include <optional>

#include "common/array.h"

namespace detcli {

// boxes (N, 4), scores (N,) and int64 groups (N,), all contiguous. Writes the indices kept to the
// start of `kept`, best first, and returns their number.
int64_t nms(const Array& boxes, const Array& scores, const std::optional<Array>& groups,
            double threshold, const Array& kept);

}  // namespace detcli
