// ROI align and resize-and-crop, with a thread for each output value.
#include "common/kernels.h"
#include "cuda/features.h"

namespace detcli {
namespace cuda_regions {

// Calls visit(offset, weight) for the pixels of one output, and gives whether it has any.
template <class T, class Visit>
HOST_DEVICE bool for_each_tap(const Region<T>& region, int64_t channel, int64_t row, int64_t column,
                              Visit visit) {
  const int64_t* strides = region.features.strides;
  const int64_t plane = region.image_offset + channel * strides[1];
  bool any = false;
  for (int i = 0; i < region.rows.samples; ++i) {
    const Tap<T> y = region.rows.tap(row, i);
    for (int j = 0; y.inside && j < region.columns.samples; ++j) {
      const Tap<T> x = region.columns.tap(column, j);
      if (!x.inside) continue;
      any = true;
      const int64_t above = plane + y.low * strides[2], below = plane + y.high * strides[2];
      visit(above + x.low * strides[3], y.low_weight * x.low_weight);
      visit(above + x.high * strides[3], y.low_weight * x.high_weight);
      visit(below + x.low * strides[3], y.high_weight * x.low_weight);
      visit(below + x.high * strides[3], y.high_weight * x.high_weight);
    }
  }
  return any;
}

template <class Stored, class T>
void forward(Regions<T> regions, T fill, Array sampled) {
  const Order order(regions.pyramid.levels[0], regions.height * regions.width);
  launch_over(
      sampled.shape[0], order, false, KERNEL(int64_t r, int64_t channel, Index place) {
        const Index row = place / Index(regions.width), column = place % Index(regions.width);
        const Region<T> region = regions[r];
        const Stored* features = static_cast<const Stored*>(region.features.pointer);
        T sum = 0;
        const bool any = for_each_tap(region, channel, row, column, [&](int64_t offset, T weight) {
          sum += weight * T(features[offset]);
        });
        sampled.at<Stored>(r, channel, row, column) = Stored(any ? sum : fill);
      });
}

template <class Stored, class T>
void backward(Regions<T> regions, Array sampled_grad, bool deterministic) {
  const Order order(regions.pyramid.levels[0], regions.height * regions.width);
  launch_over(
      sampled_grad.shape[0], order, deterministic, KERNEL(int64_t r, int64_t channel, Index place) {
        const Index row = place / Index(regions.width), column = place % Index(regions.width);
        const Region<T> region = regions[r];
        T* grads = static_cast<T*>(region.features.pointer);
        const T grad = T(sampled_grad.at<Stored>(r, channel, row, column));
        for_each_tap(region, channel, row, column,
                     [&](int64_t offset, T weight) { atomic_add(grads + offset, weight * grad); });
      });
}

}  // namespace cuda_regions

void sample_regions(const RegionOptions& options, const std::vector<Array>& levels, double fill,
                    const Array& sampled) {
  with_feature_type(sampled, [&](auto stored, auto zero) {
    using T = decltype(zero);
    cuda_regions::forward<decltype(stored)>(options.over<T>(levels, sampled), T(fill), sampled);
  });
}

void sample_regions_backward(const RegionOptions& options, const Array& sampled_grad,
                             bool deterministic, const std::vector<Array>& level_grads) {
  with_feature_type(sampled_grad, [&](auto stored, auto zero) {
    cuda_regions::backward<decltype(stored)>(
        options.over<decltype(zero)>(level_grads, sampled_grad), sampled_grad, deterministic);
  });
}

}  // namespace detcli
