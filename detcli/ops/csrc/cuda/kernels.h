// The kernels that CUDA has in a form of its own.
#pragma once

#include <optional>

#include "common/array.h"

namespace detcli {

// Sets the device and the stream for this thread's next kernels.
void use_stream(int device, uintptr_t stream);

// The int64 words of scratch memory that `nms_sorted` needs for this many boxes.
int64_t nms_scratch_size(int64_t boxes);

// boxes (N, 4) come best first, with their int64 groups (N,). `alive` (N,) says which take part,
// and ends up saying which are kept.
void nms_sorted(const Array& boxes, const std::optional<Array>& groups, double threshold,
                const Array& scratch, const Array& alive);

}  // namespace detcli
