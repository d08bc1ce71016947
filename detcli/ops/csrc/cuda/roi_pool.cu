// ROI pool, with a thread for each output value.
#include "common/kernels.h"
#include "cuda/features.h"

namespace detcli {
namespace cuda_pool {

template <class Stored, class T>
void forward(Array features, const T* boxes, T scale, Array pooled) {
  const int64_t width = pooled.shape[3];
  const Order order(features, pooled.shape[2] * width);
  launch_over(
      pooled.shape[0], order, false, KERNEL(int64_t r, int64_t channel, Index place) {
        const Window window = Window::of(boxes + 5 * r, scale, place / Index(width),
                                         place % Index(width), features, pooled);
        const T value = window.empty() ? T(0) : peak_of<T, Stored>(window, features, channel).value;
        pooled.at<Stored>(r, channel, place / Index(width), place % Index(width)) = Stored(value);
      });
}

template <class Stored, class T>
void backward(Array features, const T* boxes, T scale, Array pooled_grad, bool deterministic,
              Array features_grad) {
  const int64_t width = pooled_grad.shape[3];
  const Order order(features, pooled_grad.shape[2] * width);
  launch_over(
      pooled_grad.shape[0], order, deterministic, KERNEL(int64_t r, int64_t channel, Index place) {
        const Window window = Window::of(boxes + 5 * r, scale, place / Index(width),
                                         place % Index(width), features, pooled_grad);
        if (window.empty()) return;
        const Peak<T> peak = peak_of<T, Stored>(window, features, channel);
        atomic_add(
            &features_grad.at<T>(window.image, channel, peak.y, peak.x),
            T(pooled_grad.at<Stored>(r, channel, place / Index(width), place % Index(width))));
      });
}

}  // namespace cuda_pool

void roi_pool(const Array& features, const Array& boxes, double scale, const Array& pooled) {
  with_feature_type(features, [&](auto stored, auto zero) {
    using T = decltype(zero);
    cuda_pool::forward<decltype(stored)>(features, boxes.data<T>(), T(scale), pooled);
  });
}

void roi_pool_backward(const Array& features, const Array& boxes, double scale,
                       const Array& pooled_grad, bool deterministic, const Array& features_grad) {
  with_feature_type(features, [&](auto stored, auto zero) {
    using T = decltype(zero);
    cuda_pool::backward<decltype(stored)>(features, boxes.data<T>(), T(scale), pooled_grad,
                                          deterministic, features_grad);
  });
}

}  // namespace detcli
