// Convolution of any size and stride, as a product of pixels by weights that gathers as it goes.
#include <vector>

#include "cpu/kernels.h"
#include "cpu/parallel.h"
#include "cpu/patch.h"

namespace detcli {
namespace {

// A block of 256 x 256 weights stays in the second-level cache while a band of pixels meets it.
constexpr int64_t kBlock = 256, kBandPatches = 32;

struct Product {
  const Array &input, &panels, &output;
  int64_t stride;
  Finish finish;
  std::vector<int64_t> taps;  // where each weight of an output finds its input, within the window

  int64_t pixels() const { return output.shape[0] * output.shape[2] * output.shape[3]; }

  // Where the window of each pixel starts. It walks, since a division for each would take as long
  // as a first layer's arithmetic.
  std::vector<const float*> windows_of(int64_t first, int64_t end) const {
    const int64_t height = output.shape[2], width = output.shape[3];
    int64_t image = first / width / height, y = first / width % height, x = first % width;
    std::vector<const float*> windows(end - first);
    for (const float*& window : windows) {
      window = &input.at<float>(image, 0, y * stride, x * stride);
      if (++x == width) x = 0, ++y;
      if (y == height) y = 0, ++image;
    }
    return windows;
  }

  // Adds one block of weights' share to the pixels from `first` on.
  template <int kRows>
  void add_block(int64_t first, const float* const* own_windows, int64_t first_column,
                 int64_t first_tap) const {
    const int64_t depth = taps.size(), columns = output.shape[1];
    const int64_t end_tap = lesser(first_tap + kBlock, depth);
    const int64_t end_column = lesser(first_column + kBlock, columns);
    const float* windows[kRows];
    for (int i = 0; i < kRows; ++i) windows[i] = own_windows[i];
    for (int64_t column = first_column; column < end_column; column += kPanel) {
      const auto sums = [&](int i) { return finish.output + (first + i) * columns + column; };
      const float* weights = panels.data<float>() + column * depth;
      Patch<kRows> patch(first_tap > 0, sums);
      for (int64_t tap = first_tap; tap < end_tap; ++tap) {
        patch.add([&](int i) { return windows[i][taps[tap]]; }, weights + tap * kPanel);
      }
      if (end_tap < depth) {
        patch.store(sums);
        continue;
      }
      UNROLLED for (int i = 0; i < kRows; ++i) {
        UNROLLED for (int j = 0; j < kPanelVectors; ++j) {
          finish(patch.sums[i][j], (first + i) * columns, column + j * kWidth);
        }
      }
    }
  }

  void compute(int64_t first, int64_t end, int64_t column) const {
    const auto windows = windows_of(first, end);
    for (int64_t tap = 0; tap < int64_t(taps.size()); tap += kBlock) {
      int64_t pixel = first;
      for (; pixel + kPatchRows <= end; pixel += kPatchRows) {
        add_block<kPatchRows>(pixel, &windows[pixel - first], column, tap);
      }
      for (; pixel < end; ++pixel) add_block<1>(pixel, &windows[pixel - first], column, tap);
    }
  }
};

}  // namespace

void direct_conv(const Array& input, const Array& panels, int64_t stride,
                 const std::optional<Array>& bias, const std::optional<Array>& shortcut,
                 float slope, const Array& output) {
  const Finish finish{data_or_null(bias), data_or_null(shortcut), slope, output.data<float>()};
  Product product{input, panels, output, stride, finish, {}};
  for (int64_t y = 0; y < panels.shape[1]; ++y) {
    for (int64_t x = 0; x < panels.shape[2]; ++x) {
      for (int64_t c = 0; c < panels.shape[3]; ++c) {
        product.taps.push_back(c * input.strides[1] + y * input.strides[2] + x * input.strides[3]);
      }
    }
  }
  const int64_t pixels = product.pixels(), patches = ceil_div(pixels, kPatchRows);
  const int64_t bands = thread_count() * ceil_div(patches, kBandPatches * thread_count());
  const int64_t blocks = ceil_div(output.shape[1], kBlock);
  const auto start_of = [&](int64_t band) {
    return lesser(patches * band / bands * kPatchRows, pixels);
  };
  parallel_for(bands * blocks, kBlock * product.taps.size(), [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      product.compute(start_of(task / blocks), start_of(task / blocks + 1), task % blocks * kBlock);
    }
  });
}

}  // namespace detcli
