// grid_sample. Where channels lie side by side, vectors run over the channels of a point. In
// planes, as in an RGB image, they run over the points, and gather the pixels.
#include <algorithm>
#include <climits>
#include <vector>

#include "common/kernels.h"
#include "cpu/channels.h"
#include "cpu/grid_planes.h"

namespace detcli {
namespace {

// Gathers take 32-bit offsets, so Python makes any larger input channels-last.
bool goes_by_channel(const Array& input) {
  int64_t span = 0;
  for (int dim = 2; dim < input.dims; ++dim) span += (input.shape[dim] - 1) * input.strides[dim];
  return has_channel_vectors(input) || span > INT_MAX;
}

// Writes (channels, points) from `out` on.
template <int D, class T>
void sample_planes(const Block<D, T>& block, const T* image, int64_t channels, int64_t step, T* out,
                   int64_t points) {
  using V = Vec<T>;
  const Planes<D, T> planes(block);
  for (int p = 0; p < block.count; p += kLanes) {
    V weights[1 << D], pixels[1 << D];
    planes.weigh(p, weights);
    for (int64_t c = 0; c < channels; ++c) {
      planes.read(image + c * step, p, pixels);
      V sum(0);
      for (int i = 0; i < 1 << D; ++i) sum = multiply_add(weights[i], pixels[i], sum);
      T last[kLanes], *to = out + c * points + p;
      sum.store(p + kLanes <= block.count ? to : last);
      if (p + kLanes > block.count) std::copy_n(last, block.count - p, to);
    }
  }
  planes.for_each_on_edge([&](int p) {
    block.with_corners(p, [&](int64_t at, const int64_t* offsets, const T* weights, int n) {
      for (int64_t c = 0; c < channels; ++c) {
        out[c * points + p] = blend_one(image + c * step + at, offsets, weights, n);
      }
    });
  });
}

template <int D, class T>
void forward(GridMode mode, const Array& input, const Array& grid, const Array& output) {
  const int64_t channels = input.shape[1], points = grid.shape[1];
  const int64_t blocks = grid.shape[0] * Block<D, T>::per_image(grid);
  const bool by_channel = goes_by_channel(input);
  parallel_for(blocks, kBlock * (channels + 8), [&](int64_t begin, int64_t end) {
    std::vector<T> scratch(by_channel ? kBlock * channels : 0);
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
      } else {
        sample_planes(block, image, channels, input.strides[1], out, points);
      }
    }
  });
}

// Adds the gradient of one block's points, (channels, points) from `grads` on, to its image.
template <int D, class T>
void scatter_block(const Block<D, T>& block, const T* grads, int64_t points, int64_t channels,
                   T* image, int64_t channel_step, std::vector<T>& scratch) {
  if (!scratch.empty()) {
    transpose(grads, points, channels, block.count, scratch.data(), channels);
    for (int64_t p = 0; p < block.count; ++p) {
      block.with_corners(p, [&](int64_t at, const int64_t* offsets, const T* weights, int n) {
        for (int i = 0; i < n; ++i)
          add_scaled(&scratch[p * channels], weights[i], channels, image + at + offsets[i]);
      });
    }
    return;
  }
  for (int64_t p = 0; p < block.count; ++p) {
    block.with_corners(p, [&](int64_t at, const int64_t* offsets, const T* weights, int n) {
      for (int64_t c = 0; c < channels; ++c) {
        T* pixels = image + c * channel_step + at;
        const T grad = grads[c * points + p];
        for (int i = 0; i < n; ++i) pixels[offsets[i]] += weights[i] * grad;
      }
    });
  }
}

template <int D, class T>
void input_backward(GridMode mode, const Array& grid, const Array& output_grad,
                    const Array& input_grad) {
  const int64_t images = grid.shape[0], points = grid.shape[1], channels = input_grad.shape[1];
  const int64_t per_image = Block<D, T>::per_image(grid), step = input_grad.strides[1];
  const auto scatter = [&](int64_t first_image, int64_t end_image, int64_t first, int64_t count) {
    std::vector<T> scratch(goes_by_channel(input_grad) ? kBlock * count : 0);
    for (int64_t index = first_image * per_image; index < end_image * per_image; ++index) {
      const Block<D, T> block(grid, index, input_grad, mode);
      const T* grads =
          output_grad.data<T>() + (block.image * channels + first) * points + block.first;
      T* image = input_grad.data<T>() + block.image * input_grad.strides[0] + first * step;
      scatter_block(block, grads, points, count, image, step, scratch);
    }
  };
  if (images >= thread_count()) {
    parallel_for(images, points * (channels + 8),
                 [&](int64_t begin, int64_t end) { scatter(begin, end, 0, channels); });
  } else {
    share_channels(input_grad, images * points,
                   [&](int64_t first, int64_t count) { scatter(0, images, first, count); });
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
        const Planes<D, T> planes(block);
        for (int64_t c = 0; c < channels; ++c, image += input.strides[1]) {
          std::copy_n(grads + c * points, block.count, scratch.data());
          for (int p = 0; p < block.count; p += kLanes) {
            V pixels[1 << D];
            planes.read(image, p, pixels);
            for (int i = 0; i < 1 << D; ++i) {
              multiply_add(V::load(&scratch[p]), pixels[i], V::load(pulls[i] + p))
                  .store(pulls[i] + p);
            }
          }
          planes.for_each_on_edge([&](int p) {
            Position<T> point[D];
            block.position(p, point);
            for_each_corner(point, block.space, false, [&](int64_t offset, T, int corner) {
              pulls[corner][p] += scratch[p] * image[offset];
            });
          });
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
  with_axis_count(input,
                  [&](auto axes) { with_real_type(input, [&](auto zero) { body(axes, zero); }); });
}

}  // namespace

void grid_sample(GridMode mode, const Array& input, const Array& grid, const Array& output) {
  dispatch(input,
           [&](auto axes, auto zero) { forward<axes, decltype(zero)>(mode, input, grid, output); });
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
