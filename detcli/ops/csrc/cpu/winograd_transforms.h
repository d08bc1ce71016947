// The matrices of Winograd's F(4x4, 3x3) (Lavin and Gray, 2016), applied to a vector of channels.
//
//   output tile = A^T [(G kernel G^T) * (B^T input tile B)] A
#pragma once

#include "cpu/patch.h"

namespace detcli {

struct InputMatrix {  // B^T
  static constexpr int kRows = 6, kColumns = 6;
  static constexpr float kValues[6][6] = {{4, 0, -5, 0, 1, 0},  {0, -4, -4, 1, 1, 0},
                                          {0, 4, -4, -1, 1, 0}, {0, -2, -1, 2, 1, 0},
                                          {0, 2, -1, -2, 1, 0}, {0, 4, 0, -5, 0, 1}};
  static constexpr float at(int i, int j) { return kValues[i][j]; }
};

struct KernelMatrix {  // G
  static constexpr int kRows = 6, kColumns = 3;
  static constexpr float kValues[6][3] = {{6, 0, 0}, {-4, -4, -4}, {-4, 4, -4},
                                          {1, 2, 4}, {1, -2, 4},   {0, 0, 24}};
  static constexpr float at(int i, int j) { return kValues[i][j] / 24; }
};

struct OutputMatrix {  // A^T
  static constexpr int kRows = 4, kColumns = 6;
  static constexpr float kValues[4][6] = {
      {1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 1}};
  static constexpr float at(int i, int j) { return kValues[i][j]; }
};

template <class Matrix>
struct Transposed {
  static constexpr int kRows = Matrix::kColumns, kColumns = Matrix::kRows;
  static constexpr float at(int i, int j) { return Matrix::at(j, i); }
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
