// The inner loop of the convolutions: a few rows and 16 columns of a matrix product, in registers.
#pragma once

#include <type_traits>

#include "cpu/simd.h"

#ifdef __AVX512F__
#include "cpu/wide.h"
#endif

namespace detcli {

#ifdef __AVX512F__
using V = WideVec;
constexpr int kPatchRows = 16;  // One vector each. Fewer would wait for their own last sums.
#else
using V = Vec<float>;
constexpr int kPatchRows = 6;  // With two vectors each, they fill 12 of AVX2's 16 registers.
#endif

constexpr int kPanel = 16;  // columns
constexpr int kWidth = sizeof(V) / sizeof(float), kPanelVectors = kPanel / kWidth;

#define UNROLLED _Pragma("GCC unroll 16")

template <int kRows>
struct Patch {
  V sums[kRows][kPanelVectors];

  // Starts from zero, or with `resume` from the rows that row(i) points to.
  template <class Row>
  HOST_DEVICE Patch(bool resume, Row row) {
    UNROLLED for (int i = 0; i < kRows; ++i) {
      UNROLLED for (int j = 0; j < kPanelVectors; ++j) {
        sums[i][j] = resume ? V::load(row(i) + j * kWidth) : V(0);
      }
    }
  }

  // Adds the outer product of the values column(i) and a row of 16.
  template <class Column>
  HOST_DEVICE void add(Column column, const float* row) {
    UNROLLED for (int i = 0; i < kRows; ++i) {
      const V value(column(i));
      UNROLLED for (int j = 0; j < kPanelVectors; ++j) {
        sums[i][j] = multiply_add(value, V::load(row + j * kWidth), sums[i][j]);
      }
    }
  }

  template <class Row>
  HOST_DEVICE void store(Row row) const {
    UNROLLED for (int i = 0; i < kRows; ++i) {
      UNROLLED for (int j = 0; j < kPanelVectors; ++j) sums[i][j].store(row(i) + j * kWidth);
    }
  }
};

// Covers an even number of rows with the tallest patches: body(height, first row) is called for
// each, and the height is a constant of its type.
template <int kRows = kPatchRows, class Body>
HOST_DEVICE void for_each_patch(int64_t row, int64_t end, Body body) {
  for (; row + kRows <= end; row += kRows) body(std::integral_constant<int, kRows>(), row);
  if constexpr (kRows > 2) for_each_patch<kRows - 2>(row, end, body);
}

// What follows a convolution, done while its sums are still in registers.
struct Finish {
  const float *bias, *shortcut;  // Either may be null.
  float slope;                   // of the activation below zero: 0 is ReLU, and 1 is none
  float* output;

  // `pixel` is the offset of a pixel's first channel, in the output and in the shortcut.
  HOST_DEVICE void operator()(V sum, int64_t pixel, int64_t channel) const {
    if (bias) sum = sum + V::load(bias + channel);
    if (shortcut) sum = sum + V::load(shortcut + pixel + channel);
    greater(V(slope) * sum, sum).store(output + pixel + channel);
  }
};

}  // namespace detcli
