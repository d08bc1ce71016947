// grid_sample, with a thread for each output value or, for the grid's gradient, for each point.
#include "common/kernels.h"
#include "cuda/features.h"

namespace detcli {
namespace cuda_grid {

template <int D, class T>
struct Points {
  const T* coordinates;
  int64_t per_image;
  Space<D> space;
  GridMode mode;

  Points(const Array& grid, const Array& input, GridMode mode)
      : coordinates(grid.data<T>()), per_image(grid.shape[1]), space(input), mode(mode) {}

  HOST_DEVICE void find(int64_t image, int64_t p, Position<T> (&point)[D]) const {
    for (int axis = 0; axis < D; ++axis) {
      point[axis] =
          locate(coordinates[(image * per_image + p) * D + axis], T(space.sizes[axis]), mode);
    }
  }
};

template <class Stored, int D, class T>
void forward(Points<D, T> points, Array input, Stored* output) {
  const Order order(input, points.per_image);
  launch_over(
      input.shape[0], order, false, KERNEL(int64_t image, int64_t channel, int64_t p) {
        Position<T> point[D];
        points.find(image, p, point);
        const Stored* plane = &input.at<Stored>(image, channel, 0, 0);
        T sum = 0;
        for_each_corner(point, points.space, points.mode.nearest,
                        [&](int64_t offset, T weight, int) { sum += weight * T(plane[offset]); });
        output[(image * order.channels + channel) * order.places + p] = Stored(sum);
      });
}

template <class Stored, int D, class T>
void input_backward(Points<D, T> points, const Stored* output_grad, bool deterministic,
                    Array input_grad) {
  const Order order(input_grad, points.per_image);
  launch_over(
      input_grad.shape[0], order, deterministic, KERNEL(int64_t image, int64_t channel, int64_t p) {
        Position<T> point[D];
        points.find(image, p, point);
        T* plane = &input_grad.at<T>(image, channel, 0, 0);
        const T grad = T(output_grad[(image * order.channels + channel) * order.places + p]);
        for_each_corner(
            point, points.space, points.mode.nearest,
            [&](int64_t offset, T weight, int) { atomic_add(plane + offset, weight * grad); });
      });
}

template <class Stored, int D, class T>
void grid_backward(Points<D, T> points, Array input, const Stored* output_grad, T* grid_grad) {
  const int64_t channels = input.shape[1], places = points.per_image;
  launch(
      input.shape[0] * places, KERNEL(int64_t i) {
        const int64_t image = i / places, p = i % places;
        Position<T> point[D];
        points.find(image, p, point);
        const Stored *grads = output_grad + image * channels * places + p,
                     *pixels = &input.at<Stored>(image, 0, 0, 0);
        T sums[D] = {};
        for_each_corner(point, points.space, false, [&](int64_t offset, T, int corner) {
          T pull = 0;
          for (int64_t c = 0; c < channels; ++c)
            pull += T(grads[c * places]) * T(pixels[offset + c * input.strides[1]]);
          for (int axis = 0; axis < D; ++axis)
            sums[axis] += pull * weight_slope(point, corner, axis);
        });
        for (int axis = 0; axis < D; ++axis) grid_grad[i * D + axis] = sums[axis];
      });
}

// Calls `body` with the points, and a zero each of the features' type and the grid's.
template <class Body>
void dispatch(GridMode mode, const Array& input, const Array& grid, const Array& features,
              Body body) {
  with_feature_type(features, [&](auto stored, auto zero) {
    using T = decltype(zero);
    if (input.dims == 4)
      body(Points<2, T>(grid, input, mode), stored, zero);
    else
      body(Points<3, T>(grid, input, mode), stored, zero);
  });
}

}  // namespace cuda_grid

void grid_sample(GridMode mode, const Array& input, const Array& grid, const Array& output) {
  cuda_grid::dispatch(mode, input, grid, output, [&](auto points, auto stored, auto) {
    cuda_grid::forward(points, input, output.data<decltype(stored)>());
  });
}

void grid_sample_input_grad(GridMode mode, const Array& grid, const Array& output_grad,
                            bool deterministic, const Array& input_grad) {
  cuda_grid::dispatch(mode, input_grad, grid, output_grad, [&](auto points, auto stored, auto) {
    cuda_grid::input_backward(points, output_grad.data<decltype(stored)>(), deterministic,
                              input_grad);
  });
}

void grid_sample_grid_grad(GridMode mode, const Array& input, const Array& grid,
                           const Array& output_grad, const Array& grid_grad) {
  cuda_grid::dispatch(mode, input, grid, output_grad, [&](auto points, auto stored, auto zero) {
    cuda_grid::grid_backward(points, input, output_grad.data<decltype(stored)>(),
                             grid_grad.data<decltype(zero)>());
  });
}

}  // namespace detcli
