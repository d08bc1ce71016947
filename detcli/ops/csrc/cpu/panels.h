// Matrices in panels of 16 columns, and their products. The Winograd transforms write this layout
// directly, so nothing is packed; and on AMD's cores this runs at twice the speed of `torch.bmm`.
#pragma once

#include "cpu/simd.h"

namespace detcli {

constexpr int kPanel = 2 * kLanes;

struct Panels {
  float* values;
  int64_t rows, columns;

  float* at(int64_t row, int64_t column) const {
    return values + (column / kPanel * rows + row) * kPanel + column % kPanel;
  }
};

// A patch of kRows x 16 of a product, held in registers.
template <int kRows>
struct Patch {
  using V = Vec<float>;
  V sums[kRows][2];

  HOST_DEVICE Patch(const float* start, bool accumulate) {
    for (int i = 0; i < kRows; ++i) {
      for (int h = 0; h < 2; ++h) sums[i][h] = accumulate ? V::load(start + i * kPanel + h * kLanes) : V(0);
    }
  }

  // Adds the outer product of a column, whose values are `step` apart, and a row of 16.
  HOST_DEVICE void add(const float* column, int step, const float* row) {
    const V low = V::load(row), high = V::load(row + kLanes);
    for (int i = 0; i < kRows; ++i) {
      const V value(column[i * step]);
      sums[i][0] = multiply_add(value, low, sums[i][0]);
      sums[i][1] = multiply_add(value, high, sums[i][1]);
    }
  }

  HOST_DEVICE void store(float* start) const {
    for (int i = 0; i < kRows; ++i) {
      for (int h = 0; h < 2; ++h) sums[i][h].store(start + i * kPanel + h * kLanes);
    }
  }
};

template <int kRows>
void multiply_patch(const Panels& a, int64_t row, const float* panel, float* out) {
  Patch<kRows> patch(out, false);
  const float* block = a.at(row, 0);
  for (int64_t k = 0; k < a.columns; k += kPanel, block += a.rows * kPanel) {
    for (int i = 0; i < kPanel; ++i, panel += kPanel) patch.add(block + i, kPanel, panel);
  }
  patch.store(out);
}

// product = a b. The rows of `a` are even in number.
inline void multiply(const Panels& a, const Panels& b, const Panels& product) {
  for (int64_t column = 0; column < b.columns; column += kPanel) {
    const float* panel = b.at(0, column);
    int64_t row = 0;
    for (; row + 6 <= a.rows; row += 6) multiply_patch<6>(a, row, panel, product.at(row, column));
    if (a.rows - row == 4) multiply_patch<4>(a, row, panel, product.at(row, column));
    if (a.rows - row == 2) multiply_patch<2>(a, row, panel, product.at(row, column));
  }
}

template <int kRows>
void multiply_transposed_patch(const float* a, const float* b, int64_t depth, bool accumulate, float* out) {
  Patch<kRows> patch(out, accumulate);
  for (int64_t k = 0; k < depth; ++k) patch.add(a + k * kPanel, 1, b + k * kPanel);
  patch.store(out);
}

// product = a^T b, or += if `accumulate`.
inline void multiply_transposed(const Panels& a, const Panels& b, bool accumulate, const Panels& product) {
  for (int64_t column = 0; column < b.columns; column += kPanel) {
    const float* panel = b.at(0, column);
    for (int64_t row = 0; row < a.columns; row += kPanel) {
      multiply_transposed_patch<6>(a.at(0, row), panel, a.rows, accumulate, product.at(row, column));
      multiply_transposed_patch<6>(a.at(0, row + 6), panel, a.rows, accumulate, product.at(row + 6, column));
      multiply_transposed_patch<4>(a.at(0, row + 12), panel, a.rows, accumulate, product.at(row + 12, column));
    }
  }
}

}  // namespace detcli
