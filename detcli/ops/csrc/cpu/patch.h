// The inner loop of the convolutions: a few rows and 16 columns of a matrix product, in registers.
#pragma once

#include "cpu/simd.h"

namespace detcli {

constexpr int kPanel = 2 * kLanes;  // columns
constexpr int kPatchRows = 6;       // With two vectors each, they fill 12 of AVX2's 16 registers.

#define UNROLLED _Pragma("GCC unroll 6")

template <int kRows>
struct Patch {
  using V = Vec<float>;
  V sums[kRows][2];

  // Starts from zero, or with `resume` from the rows that row(i) points to.
  template <class Row>
  HOST_DEVICE Patch(bool resume, Row row) {
    UNROLLED for (int i = 0; i < kRows; ++i) {
      sums[i][0] = resume ? V::load(row(i)) : V(0);
      sums[i][1] = resume ? V::load(row(i) + kLanes) : V(0);
    }
  }

  // Adds the outer product of the values column(i) and a row of 16.
  template <class Column>
  HOST_DEVICE void add(Column column, const float* row) {
    const V low = V::load(row), high = V::load(row + kLanes);
    UNROLLED for (int i = 0; i < kRows; ++i) {
      const V value(column(i));
      sums[i][0] = multiply_add(value, low, sums[i][0]);
      sums[i][1] = multiply_add(value, high, sums[i][1]);
    }
  }

  template <class Row>
  HOST_DEVICE void store(Row row) const {
    UNROLLED for (int i = 0; i < kRows; ++i) {
      sums[i][0].store(row(i));
      sums[i][1].store(row(i) + kLanes);
    }
  }
};

// What follows a convolution, done while its sums are still in registers.
struct Finish {
  const float *bias, *shortcut;  // Either may be null.
  float slope;                   // of the activation below zero: 0 is ReLU, and 1 is none
  float* output;

  // `pixel` is the offset of a pixel's first channel, in the output and in the shortcut.
  HOST_DEVICE void operator()(Vec<float> sum, int64_t pixel, int64_t channel) const {
    using V = Vec<float>;
    if (bias) sum = sum + V::load(bias + channel);
    if (shortcut) sum = sum + V::load(shortcut + pixel + channel);
    greater(V(slope) * sum, sum).store(output + pixel + channel);
  }
};

}  // namespace detcli
