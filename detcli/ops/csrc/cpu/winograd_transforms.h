// The matrices of Winograd's F(m x m, 3x3) (Lavin and Gray, 2016), applied to a vector of channels.
//
//   output tile = A^T [(G kernel G^T) * (B^T input tile B)] A
//
// This is Toom and Cook's product of polynomials: evaluate both at m + 2 points, multiply the
// values, and interpolate. The matrices follow from the points, of which the last is infinity.
#pragma once

#include <array>

#include "cpu/patch.h"

namespace detcli {

// Small numbers and their reciprocals keep the rounding error low.
constexpr double kFinitePoints[] = {0, 1, -1, 2, -2, 0.5};

constexpr double power(double base, int exponent) {
  return exponent ? base * power(base, exponent - 1) : 1;
}

// The coefficient of x^degree in the product of (x - point), over the first `count` points but one.
constexpr double coefficient(int degree, int count, int left_out) {
  if (degree < 0) return 0;
  if (count == 0) return degree == 0;
  if (count - 1 == left_out) return coefficient(degree, count - 1, left_out);
  return coefficient(degree - 1, count - 1, left_out) -
         kFinitePoints[count - 1] * coefficient(degree, count - 1, left_out);
}

// A matrix whose values the compiler works out, by Rule::value(row, column).
template <int kHeight, int kBreadth, class Rule>
struct Matrix {
  static constexpr int kRows = kHeight, kColumns = kBreadth;
  static constexpr auto kValues = [] {
    std::array<float, kRows * kColumns> values{};
    for (int i = 0; i < kRows * kColumns; ++i) values[i] = Rule::value(i / kColumns, i % kColumns);
    return values;
  }();
  static constexpr float at(int i, int j) { return kValues[i * kColumns + j]; }
};

// For tiles of kTile x kTile outputs.
template <int kTile>
struct Winograd {
  static constexpr int kSide = kTile + 2, kPoints = kSide * kSide, kInfinity = kSide - 1;

  struct InputRule {
    static constexpr double value(int point, int degree) {
      return coefficient(degree, kInfinity, point);
    }
  };
  struct KernelRule {
    static constexpr double value(int point, int degree) {
      if (point == kInfinity) return degree == 2;
      double value = power(kFinitePoints[point], degree);
      for (int other = 0; other < kInfinity; ++other) {
        if (other != point) value /= kFinitePoints[point] - kFinitePoints[other];
      }
      return value;
    }
  };
  struct OutputRule {
    static constexpr double value(int degree, int point) {
      return point == kInfinity ? degree == kTile - 1 : power(kFinitePoints[point], degree);
    }
  };

  using Input = Matrix<kSide, kSide, InputRule>;    // B^T
  using Kernel = Matrix<kSide, 3, KernelRule>;      // G
  using Output = Matrix<kTile, kSide, OutputRule>;  // A^T
};

template <class M>
struct Transposed {
  static constexpr int kRows = M::kColumns, kColumns = M::kRows;
  static constexpr float at(int i, int j) { return M::at(j, i); }
};

// Row i of M times a vector. Unrolled, the zeros and ones of M cost nothing.
template <class M>
HOST_DEVICE V row_times(int i, const V* vector) {
  V sum(0);
  bool started = false;
  UNROLLED for (int j = 0; j < M::kColumns; ++j) {
    const float factor = M::at(i, j);
    if (factor == 0) continue;
    if (!started)
      sum = factor == 1 ? vector[j] : V(factor) * vector[j];
    else if (factor == 1)
      sum = sum + vector[j];
    else if (factor == -1)
      sum = sum - vector[j];
    else
      sum = multiply_add(V(factor), vector[j], sum);
    started = true;
  }
  return sum;
}

// M X M^T, where read(y, x) gives the values of X and write(y, x, value) takes the result.
template <class M, class Read, class Write>
HOST_DEVICE void transform(Read read, Write write) {
  V half[M::kRows][M::kColumns];
  UNROLLED for (int y = 0; y < M::kColumns; ++y) {
    V row[M::kColumns];
    UNROLLED for (int x = 0; x < M::kColumns; ++x) row[x] = read(y, x);
    UNROLLED for (int x = 0; x < M::kRows; ++x) half[x][y] = row_times<M>(x, row);
  }
  UNROLLED for (int x = 0; x < M::kRows; ++x) {
    UNROLLED for (int y = 0; y < M::kRows; ++y) write(y, x, row_times<M>(y, half[x]));
  }
}

}  // namespace detcli
