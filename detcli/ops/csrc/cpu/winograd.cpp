// 3x3 convolution by Winograd's F(4x4, 3x3) (Lavin and Gray, 2016): 36 multiplications for a tile of
// 4x4 outputs, where the direct sum takes 144.
//
//   output tile = A^T [(G kernel G^T) * (B^T input tile B)] A
//
// Summed over channels, the product in the middle is one matrix product at each of the 36 points.
#include <memory>

#include "cpu/kernels.h"
#include "cpu/panels.h"
#include "cpu/parallel.h"

namespace detcli {
namespace {

using V = Vec<float>;

constexpr int kPoints = 36;

struct InputMatrix {  // B^T
  static constexpr int kRows = 6, kColumns = 6;
  static constexpr float kValues[6][6] = {{4, 0, -5, 0, 1, 0},  {0, -4, -4, 1, 1, 0}, {0, 4, -4, -1, 1, 0},
                                          {0, -2, -1, 2, 1, 0}, {0, 2, -1, -2, 1, 0}, {0, 4, 0, -5, 0, 1}};
  static constexpr float at(int i, int j) { return kValues[i][j]; }
};

struct KernelMatrix {  // G
  static constexpr int kRows = 6, kColumns = 3;
  static constexpr float kValues[6][3] = {{6, 0, 0}, {-4, -4, -4}, {-4, 4, -4}, {1, 2, 4}, {1, -2, 4}, {0, 0, 24}};
  static constexpr float at(int i, int j) { return kValues[i][j] / 24; }
};

struct OutputMatrix {  // A^T
  static constexpr int kRows = 4, kColumns = 6;
  static constexpr float kValues[4][6] = {{1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 1}};
  static constexpr float at(int i, int j) { return kValues[i][j]; }
};

template <class Matrix>
struct Transposed {
  static constexpr int kRows = Matrix::kColumns, kColumns = Matrix::kRows;
  static constexpr float at(int i, int j) { return Matrix::at(j, i); }
};

#define UNROLLED _Pragma("GCC unroll 6")

// Row i of M times a vector. Unrolled, the zeros and ones of M cost nothing.
template <class M>
HOST_DEVICE V row_times(int i, const V* vector) {
  V sum(0);
  bool started = false;
  UNROLLED for (int j = 0; j < M::kColumns; ++j) {
    const float factor = M::at(i, j);
    if (factor == 0) continue;
    if (!started) sum = factor == 1 ? vector[j] : V(factor) * vector[j];
    else if (factor == 1) sum = sum + vector[j];
    else if (factor == -1) sum = sum - vector[j];
    else sum = multiply_add(V(factor), vector[j], sum);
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

// A matrix for each point. They are spaced so that they do not compete for the same cache lines.
struct Stack {
  float* values;
  int64_t rows, columns;

  static int64_t spacing(int64_t rows, int64_t columns) { return (rows * columns / kPanel | 1) * kPanel; }
  Panels operator[](int64_t point) const { return {values + point * spacing(rows, columns), rows, columns}; }

  auto reader(int64_t row, int64_t column) const {
    return [start = (*this)[0].at(row, column), step = spacing(rows, columns)](int y, int x) {
      return V::load(start + (6 * y + x) * step);
    };
  }

  auto writer(int64_t row, int64_t column) const {
    return [start = (*this)[0].at(row, column), step = spacing(rows, columns)](int y, int x, V value) {
      value.store(start + (6 * y + x) * step);
    };
  }
};

class Scratch {
 public:
  Scratch(int64_t rows, int64_t columns) : lines_(new Line[winograd_stack_size(rows, columns) / kPanel]), columns_(columns) {}
  Stack with_rows(int64_t rows) const { return {lines_[0].values, rows, columns_}; }

 private:
  struct alignas(64) Line {
    float values[kPanel];
  };
  std::unique_ptr<Line[]> lines_;
  int64_t columns_;
};

// The 4x4 tiles of a channels-last (N, C, H, W) array, in chunks whose stacks stay in the cache.
struct Tiles {
  int64_t down, across, count, chunk;

  Tiles(const Array& features, int64_t channels)
      : down(ceil_div(features.shape[2], 4)), across(ceil_div(features.shape[3], 4)), count(features.shape[0] * down * across) {
    const int64_t most = greater<int64_t>(96, (1 << 15) / channels);
    chunk = 6 * ceil_div(ceil_div(count, ceil_div(count, most)), 6);
  }

  int64_t rows_from(int64_t first) const { return lesser(chunk, count - first + count % 2); }

  // Calls body(row, channel, pixel) for a chunk, where pixel(y, x) points into the tile's window,
  // which starts `margin` before it, and is null outside the image.
  template <int kSide, class Body>
  void for_each(const Array& features, int64_t first, int margin, Body body) const {
    const int64_t channels = features.shape[1];
    parallel_for(rows_from(first), 32 * channels, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t tile = first + row, image = tile / (down * across);
        const int64_t top = tile / across % down * 4 - margin, left = tile % across * 4 - margin;
        float* pixels[kSide][kSide];
        for (int64_t y = top; y < top + kSide; ++y) {
          for (int64_t x = left; x < left + kSide; ++x) {
            const bool inside = tile < count && y >= 0 && y < features.shape[2] && x >= 0 && x < features.shape[3];
            pixels[y - top][x - left] = inside ? &features.at<float>(image, 0, y, x) : nullptr;
          }
        }
        for (int64_t channel = 0; channel < channels; channel += kLanes) body(row, channel, pixels);
      }
    });
  }

  // Fills `stack` with M window M^T of each tile.
  template <class M>
  void gather(const Array& features, int64_t first, int margin, const Stack& stack) const {
    for_each<M::kColumns>(features, first, margin, [&](int64_t row, int64_t channel, auto& pixels) {
      transform<M>([&](int y, int x) { return pixels[y][x] ? V::load(pixels[y][x] + channel) : V(0); },
                   stack.writer(row, channel));
    });
  }
};

template <class Body>
void for_each_point(Body body) {
  parallel_for(kPoints, 1 << 20, [&](int64_t begin, int64_t end) {
    for (int64_t point = begin; point < end; ++point) body(point);
  });
}

// Calls body(row, column) for each vector of a stack, in the order that they lie in memory.
template <class Body>
void for_each_vector(const Stack& stack, Body body) {
  parallel_for(stack.columns / kPanel, 256 * stack.rows, [&](int64_t begin, int64_t end) {
    for (int64_t column = begin * kPanel; column < end * kPanel; column += kPanel) {
      for (int64_t row = 0; row < stack.rows; ++row) {
        for (int half = 0; half < kPanel; half += kLanes) body(row, column + half);
      }
    }
  });
}

}  // namespace

int64_t winograd_stack_size(int64_t rows, int64_t columns) { return kPoints * Stack::spacing(rows, columns); }

void winograd_kernels(const Array& weight, bool flip, const Array& kernels) {
  const Stack stack{kernels.data<float>(), weight.shape[1], weight.shape[0]};
  for_each_vector(stack, [&](int64_t input, int64_t output) {
    transform<KernelMatrix>(
        [&](int y, int x) { return V::load(&weight.at<float>(output, input, flip ? 2 - y : y, flip ? 2 - x : x)); },
        stack.writer(input, output));
  });
}

void winograd_conv(const Array& input, const Array& kernels, const std::optional<Array>& bias, const Array& output) {
  const int64_t inputs = input.shape[1], outputs = output.shape[1];
  const Stack weights{kernels.data<float>(), inputs, outputs};
  const Tiles tiles(input, inputs + outputs);
  const Scratch before(tiles.chunk, inputs), after(tiles.chunk, outputs);
  for (int64_t first = 0; first < tiles.count; first += tiles.chunk) {
    const Stack windows = before.with_rows(tiles.rows_from(first)), products = after.with_rows(windows.rows);
    tiles.gather<InputMatrix>(input, first, 1, windows);
    for_each_point([&](int64_t point) { multiply(windows[point], weights[point], products[point]); });
    tiles.for_each<4>(output, first, 0, [&](int64_t row, int64_t channel, auto& pixels) {
      const V shift = bias ? V::load(bias->data<float>() + channel) : V(0);
      transform<OutputMatrix>(products.reader(row, channel), [&](int y, int x, V value) {
        if (pixels[y][x]) (value + shift).store(pixels[y][x] + channel);
      });
    });
  }
}

// The formula is linear in the kernel, so its gradient is each step transposed, in reverse.
void winograd_weight_grad(const Array& input, const Array& output_grad, const Array& weight_grad) {
  const int64_t inputs = input.shape[1], outputs = output_grad.shape[1];
  const Tiles tiles(input, inputs + outputs);
  const Scratch before(tiles.chunk, inputs), after(tiles.chunk, outputs), total(outputs, inputs);
  const Stack sums = total.with_rows(outputs);
  for (int64_t first = 0; first < tiles.count; first += tiles.chunk) {
    const Stack windows = before.with_rows(tiles.rows_from(first)), grads = after.with_rows(windows.rows);
    tiles.gather<InputMatrix>(input, first, 1, windows);
    tiles.gather<Transposed<OutputMatrix>>(output_grad, first, 0, grads);
    for_each_point([&](int64_t point) { multiply_transposed(grads[point], windows[point], first > 0, sums[point]); });
  }
  for_each_vector(sums, [&](int64_t output, int64_t channel) {
    transform<Transposed<KernelMatrix>>(sums.reader(output, channel), [&](int y, int x, V value) {
      value.store(&weight_grad.at<float>(output, channel, y, x));
    });
  });
}

}  // namespace detcli
