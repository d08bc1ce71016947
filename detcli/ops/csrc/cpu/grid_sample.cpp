// grid_sample. Where channels lie side by side, vectors run over the channels of a point. In planes,
// as in an RGB image, they run over the points, and gather the pixels.
#include <algorithm>
#include <climits>
#include <vector>

#include "common/kernels.h"
#include "cpu/channels.h"
#include "cpu/grid_block.h"

namespace detcli {
namespace {

// Gathers take 32-bit offsets, so Python makes any larger input channels-last.
bool goes_by_channel(const Array& input) {
  int64_t span = 0;
  for (int dim = 2; dim < input.dims; ++dim) span += (input.shape[dim] - 1) * input.strides[dim];
  return has_channel_vectors(input) || span > INT_MAX;
}

template <int D, class T>
struct CornerTables {
  const int count;
  int offsets[1 << D][kBlock];
  T weights[1 << D][kBlock];

  CornerTables(const Block<D, T>& block, GridMode mode) : count(mode.nearest ? 1 : 1 << D) {
    for (int corner = 0; corner < count; ++corner) block.corner_table(corner, offsets[corner], weights[corner]);
  }
};

template <int D, class T>
void forward(GridMode mode, const Array& input, const Array& grid, const Array& output) {
  using V = Vec<T>;
  const int64_t channels = input.shape[1], points = grid.shape[1];
  const int64_t blocks = grid.shape[0] * Block<D, T>::per_image(grid);
  const bool by_channel = goes_by_channel(input);
  parallel_for(blocks, kBlock * (channels + 8), [&](int64_t begin, int64_t end) {
    std::vector<T> scratch(by_channel ? kBlock * channels : kBlock);
    for (int64_t index = begin; index < end; ++index) {
      const Block<D, T> block(grid, index, input, mode);
      const T* image = input.data<T>() + block.image * input.strides[0];
      T* out = output.data<T>() + block.image * channels * points + block.first;
      if (by_channel) {
        for (int64_t p = 0; p < block.count; ++p) {
          block.with_corners(p, [&](int64_t at, const int64_t* offsets, const T* weights, int n) {
            blend(image + at, offsets, weights, n, channels, &scratch[p * channels]);
          });
        }
        transpose(scratch.data(), channels, block.count, channels, out, points);
        continue;
      }
      const CornerTables<D, T> corners(block, mode);
      for (int64_t c = 0; c < channels; ++c, image += input.strides[1], out += points) {
        T* to = block.count == kBlock ? out : scratch.data();
        for (int p = 0; p < block.count; p += kLanes) {
          V sum(0);
          for (int i = 0; i < corners.count; ++i) {
            sum = multiply_add(V::load(corners.weights[i] + p), V::gather(image, corners.offsets[i] + p), sum);
          }
          sum.store(to + p);
        }
        if (to != out) std::copy_n(to, block.count, out);
      }
    }
  });
}

// Adds the gradient of one block's points, (channels, points) from `grads` on, to its image.
template <int D, class T>
void scatter_block(const Block<D, T>& block, GridMode mode, const T* grads, int64_t points,
                   int64_t channels, T* image, int64_t channel_step, std::vector<T>& scratch) {
  if (!scratch.empty()) {
    transpose(grads, points, channels, block.count, scratch.data(), channels);
    for (int64_t p = 0; p < block.count; ++p) {
      block.with_corners(p, [&](int64_t at, const int64_t* offsets, const T* weights, int n) {
        for (int i = 0; i < n; ++i) add_scaled(&scratch[p * channels], weights[i], channels, image + at + offsets[i]);
      });
    }
    return;
  }
  const CornerTables<D, T> corners(block, mode);
  for (int i = 0; i < corners.count; ++i) {
    for (int64_t c = 0; c < channels; ++c) {
      T* plane = image + c * channel_step;
      const T* grad = grads + c * points;
      for (int p = 0; p < block.count; ++p) {
        if (corners.offsets[i][p] >= 0) plane[corners.offsets[i][p]] += corners.weights[i][p] * grad[p];
      }
    }
  }
}

template <int D, class T>
void input_backward(GridMode mode, const Array& grid, const Array& output_grad, const Array& input_grad) {
  const int64_t images = grid.shape[0], points = grid.shape[1], channels = input_grad.shape[1];
  const int64_t per_image = Block<D, T>::per_image(grid), step = input_grad.strides[1];
  const auto scatter = [&](int64_t first_image, int64_t end_image, int64_t first, int64_t count) {
    std::vector<T> scratch(goes_by_channel(input_grad) ? kBlock * count : 0);
    for (int64_t index = first_image * per_image; index < end_image * per_image; ++index) {
      const Block<D, T> block(grid, index, input_grad, mode);
      const T* grads = output_grad.data<T>() + (block.image * channels + first) * points + block.first;
      T* image = input_grad.data<T>() + block.image * input_grad.strides[0] + first * step;
      scatter_block(block, mode, grads, points, count, image, step, scratch);
    }
  };
  if (images >= thread_count()) {
    parallel_for(images, points * (channels + 8), [&](int64_t begin, int64_t end) { scatter(begin, end, 0, channels); });
  } else {
    share_channels(input_grad, images * points, [&](int64_t first, int64_t count) { scatter(0, images, first, count); });
  }
}

template <int D, class T>
void grid_backward(GridMode mode, const Array& input, const Array& grid, const Array& output_grad,
                   const Array& grid_grad) {
  using V = Vec<T>;
  const int64_t channels = input.shape[1], points = grid.shape[1];
  const int64_t blocks = grid.shape[0] * Block<D, T>::per_image(grid);
  const bool by_channel = goes_by_channel(input);
  parallel_for(blocks, kBlock * (channels + 16), [&](int64_t begin, int64_t end) {
    std::vector<T> scratch(kBlock * channels);
    for (int64_t index = begin; index < end; ++index) {
      const Block<D, T> block(grid, index, input, mode);
      const T* image = input.data<T>() + block.image * input.strides[0];
      const T* grads = output_grad.data<T>() + block.image * channels * points + block.first;
      // For each corner of each point: its pixel times the output's gradient, over all channels.
      T pulls[1 << D][kBlock] = {};
      if (by_channel) {
        transpose(grads, points, channels, block.count, scratch.data(), channels);
        for (int64_t p = 0; p < block.count; ++p) {
          Position<T> point[D];
          block.position(p, point);
          for_each_corner(point, block.space, false, [&](int64_t offset, T, int corner) {
            pulls[corner][p] = dot(&scratch[p * channels], image + offset, channels);
          });
        }
      } else {
        const CornerTables<D, T> corners(block, mode);
        for (int64_t c = 0; c < channels; ++c, image += input.strides[1]) {
          std::copy_n(grads + c * points, block.count, scratch.data());
          for (int i = 0; i < corners.count; ++i) {
            for (int p = 0; p < block.count; p += kLanes) {
              const V pixels = V::gather(image, corners.offsets[i] + p);
              multiply_add(V::load(&scratch[p]), pixels, V::load(pulls[i] + p)).store(pulls[i] + p);
            }
          }
        }
      }
      T* out = grid_grad.data<T>() + (block.image * points + block.first) * D;
      for (int p = 0; p < block.count; ++p) {
        Position<T> point[D];
        block.position(p, point);
        for (int axis = 0; axis < D; ++axis) {
          T sum = 0;
          for (int i = 0; i < 1 << D; ++i) sum += pulls[i][p] * weight_slope(point, i, axis);
          out[p * D + axis] = sum;
        }
      }
    }
  });
}

template <class Body>
void dispatch(const Array& input, Body body) {
  with_axis_count(input, [&](auto axes) { with_real_type(input, [&](auto zero) { body(axes, zero); }); });
}

}  // namespace

void grid_sample(GridMode mode, const Array& input, const Array& grid, const Array& output) {
  dispatch(input, [&](auto axes, auto zero) { forward<axes, decltype(zero)>(mode, input, grid, output); });
}

void grid_sample_input_grad(GridMode mode, const Array& grid, const Array& output_grad,
                            bool /* always deterministic */, const Array& input_grad) {
  dispatch(input_grad, [&](auto axes, auto zero) {
    input_backward<axes, decltype(zero)>(mode, grid, output_grad, input_grad);
  });
}

void grid_sample_grid_grad(GridMode mode, const Array& input, const Array& grid,
                           const Array& output_grad, const Array& grid_grad) {
  dispatch(input, [&](auto axes, auto zero) {
    grid_backward<axes, decltype(zero)>(mode, input, grid, output_grad, grid_grad);
  });
}

}  // namespace detcli
