// The kernels that only the CPU has, or has in a form of its own.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/array.h"

namespace detcli {

// boxes (N, 4), scores (N,) and int64 groups (N,), all contiguous. Writes the indices kept to the
// start of `kept`, best first, and returns their number.
int64_t nms(const Array& boxes, const Array& scores, const std::optional<Array>& groups,
            double threshold, const Array& kept);

// masks (N, h, w) over boxes (N, 4), contiguous and float32, give each one's compressed counts.
std::vector<std::string> paste_to_rle(const Array& masks, const Array& boxes, int64_t height,
                                      int64_t width);

// (N, A, B) to (N, B, A), both contiguous: between planes and channels-last, quicker than PyTorch.
void transpose_planes(const Array& from, const Array& to);

// 3x3 convolution with stride 1 and padding 1, in float32. Features are channels-last and not empty,
// and channels come in multiples of 16. `kernels` has `winograd_stack_size(C, K)` values, made from
// a weight (K, C, 3, 3) whose K axis is dense. The weight's gradient is channels-last.
int64_t winograd_stack_size(int64_t rows, int64_t columns);
void winograd_kernels(const Array& weight, bool flip, const Array& kernels);
void winograd_conv(const Array& input, const Array& kernels, const std::optional<Array>& bias, const Array& output);
void winograd_weight_grad(const Array& input, const Array& output_grad, const Array& weight_grad);

}  // namespace detcli
