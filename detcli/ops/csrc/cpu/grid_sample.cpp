// grid_sample. A block of points is first located, vectorised over the points; then each point
// blends its corners, vectorised over the channels where those lie side by side.
#include <algorithm>
#include <vector>

#include "common/kernels.h"
#include "cpu/channels.h"

namespace detcli {
namespace {

constexpr int64_t kBlock = 64;

// Up to kBlock consecutive points of one image, with the offset and weight of each corner.
template <int D, class T>
class Block {
 public:
  static constexpr int kCorners = 1 << D;

  static int64_t per_image(const Array& grid) { return ceil_div(grid.shape[1], kBlock); }

  Block(const Array& grid, int64_t index, const Array& input, GridMode mode)
      : image(index / per_image(grid)),
        first(index % per_image(grid) * kBlock),
        count(lesser(kBlock, grid.shape[1] - first)),
        space(input),
        nearest_(mode.nearest) {
    const T* coordinates = grid.data<T>() + (image * grid.shape[1] + first) * D;
    switch (mode.padding) {
      case Padding::Zeros: locate_all<Padding::Zeros>(coordinates, mode.align_corners); break;
      case Padding::Border: locate_all<Padding::Border>(coordinates, mode.align_corners); break;
      default: locate_all<Padding::Reflection>(coordinates, mode.align_corners);
    }
    for (int corner = 0; corner < kCorners; ++corner) {
      steps_[corner] = 0;
      for (int axis = 0; axis < D; ++axis) steps_[corner] += (corner >> axis & 1) * space.strides[axis];
    }
  }

  HOST_DEVICE void position(int64_t p, Position<T> (&point)[D]) const {
    for (int axis = 0; axis < D; ++axis) point[axis] = {lows_[axis][p], shares_[axis][p], slopes_[axis][p]};
  }

  // Calls use(offset, more offsets, weights, corners) for point p. Nearly all points have every
  // corner inside, and then the number of corners is a constant that the compiler can unroll.
  template <class Use>
  HOST_DEVICE void with_corners(int64_t p, Use use) const {
    T weights[kCorners] = {1};
    int64_t offset = 0;
    bool interior = true;
    for (int axis = 0; axis < D; ++axis) {
      interior &= uint64_t(int64_t(lows_[axis][p])) < uint64_t(space.sizes[axis] - !nearest_);
      offset += lows_[axis][p] * space.strides[axis];
      for (int corner = 0; corner < 1 << axis; ++corner) {
        weights[corner + (1 << axis)] = weights[corner] * shares_[axis][p];
        weights[corner] *= 1 - shares_[axis][p];
      }
    }
    if (interior) return nearest_ ? use(offset, steps_, weights, 1) : use(offset, steps_, weights, kCorners);
    Position<T> point[D];
    position(p, point);
    int64_t offsets[kCorners];
    T edge_weights[kCorners];
    int corners = 0;
    for_each_corner(point, space, nearest_, [&](int64_t at, T weight, int) {
      offsets[corners] = at;
      edge_weights[corners++] = weight;
    });
    use(0, offsets, edge_weights, corners);
  }

  const int64_t image, first, count;
  const Space<D> space;

 private:
  template <Padding kPadding>
  void locate_all(const T* coordinates, bool align_corners) {
    if (nearest_) locate_all<kPadding, true>(coordinates, align_corners);
    else locate_all<kPadding, false>(coordinates, align_corners);
  }

  template <Padding kPadding, bool kNearest>
  void locate_all(const T* coordinates, bool align_corners) {
    for (int axis = 0; axis < D; ++axis) {
      const T size = T(space.sizes[axis]);
      T along[kBlock] = {};
      for (int64_t p = 0; p < count; ++p) along[p] = coordinates[p * D + axis];
      for (int p = 0; p < kBlock; ++p) {
        const Position<T> at = locate(along[p], size, {kNearest, kPadding, align_corners});
        lows_[axis][p] = at.low;
        shares_[axis][p] = at.share;
        slopes_[axis][p] = at.slope;
      }
    }
  }

  const bool nearest_;
  int lows_[D][kBlock];
  T shares_[D][kBlock], slopes_[D][kBlock];
  int64_t steps_[kCorners];
};

template <int D, class T>
void forward(GridMode mode, const Array& input, const Array& grid, const Array& output) {
  const int64_t channels = input.shape[1], points = grid.shape[1], step = input.strides[1];
  const int64_t blocks = grid.shape[0] * Block<D, T>::per_image(grid);
  const bool vectorised = has_channel_vectors(input);
  parallel_for(blocks, kBlock * (channels + 8), [&](int64_t begin, int64_t end) {
    std::vector<T> scratch(vectorised ? kBlock * channels : 0);
    for (int64_t index = begin; index < end; ++index) {
      const Block<D, T> block(grid, index, input, mode);
      const T* image = input.data<T>() + block.image * input.strides[0];
      T* out = output.data<T>() + block.image * channels * points + block.first;
      if (vectorised) {
        for (int64_t p = 0; p < block.count; ++p) {
          block.with_corners(p, [&](int64_t at, const int64_t* offsets, const T* weights, int n) {
            blend(image + at, offsets, weights, n, channels, &scratch[p * channels]);
          });
        }
        transpose(scratch.data(), channels, block.count, channels, out, points);
        continue;
      }
      for (int64_t p = 0; p < block.count; ++p) {
        block.with_corners(p, [&](int64_t at, const int64_t* offsets, const T* weights, int n) {
          for (int64_t c = 0; c < channels; ++c) {
            out[c * points + p] = blend_one(image + at + c * step, offsets, weights, n);
          }
        });
      }
    }
  });
}

template <int D, class T>
void input_backward(GridMode mode, const Array& grid, const Array& output_grad, const Array& input_grad) {
  const int64_t points = grid.shape[1], step = input_grad.strides[1];
  const int64_t per_image = Block<D, T>::per_image(grid);
  const auto scatter = [&](int64_t first_image, int64_t end_image, int64_t first, int64_t channels) {
    std::vector<T> scratch(has_channel_vectors(input_grad) ? kBlock * channels : 0);
    for (int64_t index = first_image * per_image; index < end_image * per_image; ++index) {
      const Block<D, T> block(grid, index, input_grad, mode);
      T* image = input_grad.data<T>() + block.image * input_grad.strides[0] + first * step;
      const T* grads = output_grad.data<T>() + (block.image * input_grad.shape[1] + first) * points + block.first;
      if (!scratch.empty()) transpose(grads, points, channels, block.count, scratch.data(), channels);
      for (int64_t p = 0; p < block.count; ++p) {
        block.with_corners(p, [&](int64_t at, const int64_t* offsets, const T* weights, int n) {
          if (!scratch.empty()) {
            for (int i = 0; i < n; ++i) add_scaled(&scratch[p * channels], weights[i], channels, image + at + offsets[i]);
            return;
          }
          for (int64_t c = 0; c < channels; ++c) {
            const T grad = grads[c * points + p];
            for (int i = 0; i < n; ++i) image[at + c * step + offsets[i]] += weights[i] * grad;
          }
        });
      }
    }
  };
  const int64_t images = grid.shape[0], channels = input_grad.shape[1];
  if (images >= thread_count()) {
    parallel_for(images, points * (channels + 8), [&](int64_t begin, int64_t end) { scatter(begin, end, 0, channels); });
  } else {
    share_channels(input_grad, images * points, [&](int64_t first, int64_t count) { scatter(0, images, first, count); });
  }
}

template <int D, class T>
void grid_backward(GridMode mode, const Array& input, const Array& grid, const Array& output_grad,
                   const Array& grid_grad) {
  const int64_t channels = input.shape[1], points = grid.shape[1], step = input.strides[1];
  const int64_t blocks = grid.shape[0] * Block<D, T>::per_image(grid);
  const bool vectorised = has_channel_vectors(input);
  parallel_for(blocks, kBlock * (channels + 16), [&](int64_t begin, int64_t end) {
    std::vector<T> scratch(kBlock * channels);
    for (int64_t index = begin; index < end; ++index) {
      const Block<D, T> block(grid, index, input, mode);
      const T* image = input.data<T>() + block.image * input.strides[0];
      transpose(output_grad.data<T>() + block.image * channels * points + block.first, points,
                channels, block.count, scratch.data(), channels);
      for (int64_t p = 0; p < block.count; ++p) {
        Position<T> point[D];
        block.position(p, point);
        const T* grads = &scratch[p * channels];
        T sums[D] = {};
        for_each_corner(point, block.space, false, [&](int64_t offset, T, int corner) {
          T pull = vectorised ? dot(grads, image + offset, channels) : 0;
          for (int64_t c = 0; !vectorised && c < channels; ++c) pull += grads[c] * image[offset + c * step];
          for (int axis = 0; axis < D; ++axis) sums[axis] += pull * weight_slope(point, corner, axis);
        });
        std::copy_n(sums, D, grid_grad.data<T>() + (block.image * points + block.first + p) * D);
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
