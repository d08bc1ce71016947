// 3x3 convolution with 36 multiplications for a tile of 4x4 outputs, in place of 144. Larger tiles
// save more, unless they reach far past the edge of the features.
//
// Summed over channels, Winograd's formula is one matrix product at each point. Transformed
// weights are four or more times their size, and fetching them from memory takes longer than making
// them, so each block is made just before it is used.
#include <memory>

#include "cpu/kernels.h"
#include "cpu/parallel.h"
#include "cpu/winograd_transforms.h"

namespace detcli {
namespace {

// With this many tiles and input channels at a time, a thread's blocks fit its second-level cache.
constexpr int64_t kChunk = 72, kDepth = 64;
// Tiles of 5x5 take longer to transform, and pay if they leave this share of the multiplications.
// Tiles of 6x6 were tried, and gained little more.
constexpr double kLargerTileShare = 0.9;

// For each panel of 16 columns, a matrix of `rows` x 16 at each point.
template <int kTile>
class Stack {
  static constexpr int kSide = Winograd<kTile>::kSide, kPoints = Winograd<kTile>::kPoints;

 public:
  // An odd spacing keeps the points from competing for the same cache lines.
  Stack(int64_t rows, int64_t columns)
      : spacing_(rows | 1), lines_(new Line[columns / kPanel * kPoints * spacing_]) {}

  float* at(int64_t point, int64_t row, int64_t column = 0) const {
    return lines_[(column / kPanel * kPoints + point) * spacing_ + row].values + column % kPanel;
  }

  auto reader(int64_t row, int64_t column) const {
    return [start = at(0, row, column), step = spacing_ * kPanel](int y, int x) {
      return V::load(start + (kSide * y + x) * step);
    };
  }

  auto writer(int64_t row, int64_t column) const {
    return [start = at(0, row, column), step = spacing_ * kPanel](int y, int x, V value) {
      value.store(start + (kSide * y + x) * step);
    };
  }

 private:
  struct alignas(64) Line {
    float values[kPanel];
  };
  int64_t spacing_;
  std::unique_ptr<Line[]> lines_;
};

// A run of the tiles of channels-last (N, C, H, W) features. `rows` is their count, made even.
template <int kTile>
struct Chunk {
  int64_t height, width, first, count, rows;

  static int64_t tiles_of(const Array& features) {
    return features.shape[0] * ceil_div(features.shape[2], kTile) *
           ceil_div(features.shape[3], kTile);
  }

  // One of `chunks` runs that are about equal, in whole patches.
  Chunk(const Array& features, int64_t index, int64_t chunks)
      : height(features.shape[2]), width(features.shape[3]) {
    const int64_t tiles = tiles_of(features), patches = ceil_div(tiles, kPatchRows);
    first = patches * index / chunks * kPatchRows;
    count = lesser(patches * (index + 1) / chunks * kPatchRows, tiles) - first;
    rows = count + count % 2;
  }

  // The offsets of the pixels of a tile with a margin around it, or -1 outside the image.
  template <int kSide>
  HOST_DEVICE void locate(int64_t row, int64_t channels, int64_t (&pixels)[kSide][kSide]) const {
    const int64_t down = ceil_div(height, kTile), across = ceil_div(width, kTile);
    const int64_t margin = (kSide - kTile) / 2;
    const int64_t band = (first + row) / across, image = band / down;
    const int64_t top = band % down * kTile - margin,
                  left = (first + row) % across * kTile - margin;
    for (int64_t y = top; y < top + kSide; ++y) {
      for (int64_t x = left; x < left + kSide; ++x) {
        const bool inside = row < count && y >= 0 && y < height && x >= 0 && x < width;
        pixels[y - top][x - left] = inside ? ((image * height + y) * width + x) * channels : -1;
      }
    }
  }

  // M window M^T of each tile.
  template <class M>
  Stack<kTile> gather(const Array& features) const {
    const int64_t channels = features.shape[1];
    Stack<kTile> stack(rows, channels);
    parallel_for(rows, 32 * channels, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        int64_t pixels[M::kColumns][M::kColumns];
        locate(row, channels, pixels);
        for (int64_t channel = 0; channel < channels; channel += kWidth) {
          const float* values = features.data<float>() + channel;
          transform<M>(
              [&](int y, int x) {
                return pixels[y][x] < 0 ? V(0) : V::load(values + pixels[y][x]);
              },
              stack.writer(row, channel));
        }
      }
    });
    return stack;
  }
};

// Adds to `sums` the product, at one point, of kRows windows and the kernels of `depth` channels.
template <int kRows, class Stack>
void multiply(const Stack& windows, const Stack& kernels, int point, int64_t row, int64_t first,
              int64_t depth, const Stack& sums) {
  const auto own = [start = sums.at(point, row)](int i) { return start + i * kPanel; };
  Patch<kRows> patch(first > 0, own);
  for (int64_t channel = 0; channel < depth; channel += kPanel) {
    const float *a = windows.at(point, row, first + channel), *b = kernels.at(point, channel);
    for (int k = 0; k < kPanel; ++k) {
      patch.add([&](int i) { return a[i * kPanel + k]; }, b + k * kPanel);
    }
  }
  patch.store(own);
}

// `weights` is (3, 3, inputs, 16), for one panel of outputs.
template <int kTile>
void convolve_panel(const Stack<kTile>& windows, int64_t rows, const float* weights, int64_t inputs,
                    const Stack<kTile>& kernels, const Stack<kTile>& sums) {
  using F = Winograd<kTile>;
  for (int64_t first = 0; first < inputs; first += kDepth) {
    const int64_t depth = lesser(kDepth, inputs - first);
    for (int64_t k = 0; k < depth * kPanel; k += kWidth) {
      const float* start = weights + first * kPanel + k;
      transform<typename F::Kernel>(
          [&](int y, int x) { return V::load(start + (3 * y + x) * inputs * kPanel); },
          kernels.writer(k / kPanel, k % kPanel));
    }
    for (int point = 0; point < F::kPoints; ++point) {
      for_each_patch(0, rows, [&](auto height, int64_t row) {
        multiply<decltype(height)::value>(windows, kernels, point, row, first, depth, sums);
      });
    }
  }
}

template <int kTile>
void convolve_chunk(const Chunk<kTile>& chunk, const Array& input, const Array& panels,
                    Finish finish) {
  using F = Winograd<kTile>;
  const int64_t inputs = input.shape[1], outputs = panels.shape[0] * kPanel;
  const auto windows = chunk.template gather<typename F::Input>(input);
  parallel_for(panels.shape[0], F::kPoints * chunk.rows * inputs, [&](int64_t begin, int64_t end) {
    const Stack<kTile> kernels(kDepth, kPanel), sums(chunk.rows, kPanel);
    for (int64_t panel = begin; panel < end; ++panel) {
      const float* weights = panels.data<float>() + panel * 9 * inputs * kPanel;
      convolve_panel(windows, chunk.rows, weights, inputs, kernels, sums);
      for (int64_t row = 0; row < chunk.count; ++row) {
        int64_t pixels[kTile][kTile];
        chunk.locate(row, outputs, pixels);
        for (int part = 0; part < kPanel; part += kWidth) {
          transform<typename F::Output>(sums.reader(row, part), [&](int y, int x, V value) {
            if (pixels[y][x] >= 0) finish(value, pixels[y][x], panel * kPanel + part);
          });
        }
      }
    }
  });
}

template <int kTile>
void convolve(const Array& input, const Array& panels, Finish finish) {
  // Each thread takes chunks of its own if there are enough, and else they share out each chunk.
  const int64_t tiles = Chunk<kTile>::tiles_of(input);
  const int64_t takers = tiles >= thread_count() * kChunk / 2 ? thread_count() : 1;
  const int64_t chunks = takers * ceil_div(tiles, takers * kChunk);
  const auto work = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      convolve_chunk<kTile>({input, i, chunks}, input, panels, finish);
  };
  takers > 1 ? parallel_for(chunks, 1 << 20, work) : work(0, chunks);
}

// For one image and one pair of channels.
template <int kTile>
int64_t multiplications(const Array& features) {
  return Winograd<kTile>::kPoints * ceil_div(features.shape[2], kTile) *
         ceil_div(features.shape[3], kTile);
}

// The weights' gradient sums over many tiles, so it takes those that round the least.
constexpr int kGradTile = 4;
using GradF = Winograd<kGradTile>;
using GradStack = Stack<kGradTile>;

// kRows of the product a^T b, of two matrices of `depth` x 16.
template <int kRows>
void multiply_transposed(const float* a, const float* b, int64_t depth, float* product) {
  const auto own = [&](int i) { return product + i * kPanel; };
  Patch<kRows> patch(false, own);
  for (int64_t k = 0; k < depth * kPanel; k += kPanel) {
    patch.add([&](int i) { return a[k + i]; }, b + k);
  }
  patch.store(own);
}

// Adds a chunk's share to the gradient of 16 x 16 kernels, from `output` and `input` on.
void add_kernel_grads(const GradStack& grads, const GradStack& windows, int64_t rows,
                      int64_t output, int64_t input, const GradStack& sums,
                      const Array& weight_grad) {
  for (int point = 0; point < GradF::kPoints; ++point) {
    const float *a = grads.at(point, 0, output), *b = windows.at(point, 0, input);
    if constexpr (kPatchRows == kPanel) {
      multiply_transposed<kPanel>(a, b, rows, sums.at(point, 0));
    } else {
      multiply_transposed<6>(a, b, rows, sums.at(point, 0));
      multiply_transposed<5>(a + 6, b, rows, sums.at(point, 6));
      multiply_transposed<5>(a + 11, b, rows, sums.at(point, 11));
    }
  }
  for (int row = 0; row < kPanel; ++row) {
    for (int part = 0; part < kPanel; part += kWidth) {
      transform<Transposed<GradF::Kernel>>(sums.reader(row, part), [&](int y, int x, V value) {
        float* total = &weight_grad.at<float>(output + row, input + part, y, x);
        (V::load(total) + value).store(total);
      });
    }
  }
}

}  // namespace

void winograd_conv(const Array& input, const Array& panels, const std::optional<Array>& bias,
                   const std::optional<Array>& shortcut, float slope, const Array& output) {
  const Finish finish{data_or_null(bias), data_or_null(shortcut), slope, output.data<float>()};
  // The image's size alone decides, so that its result is the same in any batch.
  const bool larger_pays =
      multiplications<5>(input) <= kLargerTileShare * multiplications<4>(input);
  larger_pays ? convolve<5>(input, panels, finish) : convolve<4>(input, panels, finish);
}

// The formula is linear in the kernel, so its gradient is each step transposed, in reverse.
void winograd_weight_grad(const Array& input, const Array& output_grad, const Array& weight_grad) {
  const int64_t across = input.shape[1] / kPanel, down = output_grad.shape[1] / kPanel;
  const int64_t chunks = ceil_div(Chunk<kGradTile>::tiles_of(input), kChunk);
  for (int64_t index = 0; index < chunks; ++index) {
    const Chunk<kGradTile> chunk(input, index, chunks);
    const GradStack windows = chunk.gather<GradF::Input>(input);
    const GradStack grads = chunk.gather<Transposed<GradF::Output>>(output_grad);
    parallel_for(down * across, 1 << 20, [&](int64_t begin, int64_t end) {
      const GradStack sums(kPanel, kPanel);
      for (int64_t block = begin; block < end; ++block) {
        add_kernel_grads(grads, windows, chunk.rows, block / across * kPanel,
                         block % across * kPanel, sums, weight_grad);
      }
    });
  }
}

}  // namespace detcli
