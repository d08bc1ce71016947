// ROI pool. The backward pass finds each maximum again, which costs less than storing it.
#include <algorithm>
#include <vector>

#include "common/kernels.h"
#include "cpu/channels.h"

namespace detcli {
namespace {

// Calls found(channel, peak) for `count` channels of a window that is not empty.
template <bool kWithPlace, class T, class Found>
HOST_DEVICE void find_peaks(const Window& window, const Array& features, int64_t first,
                            int64_t count, Found found) {
  using V = Vec<T>;
  constexpr int kVectors = kWithPlace ? 2 : 4;
  // A place within the window is held as row * kSide + column in a T, so it must be exact in one.
  constexpr unsigned kSide = 1 << 12;
  const bool fits = window.rows.end - window.rows.begin <= kSide &&
                    window.columns.end - window.columns.begin <= kSide;
  int64_t c = first;
  for (; fits && features.strides[1] == 1 && c + kVectors * kLanes <= first + count;
       c += kVectors * kLanes) {
    V best[kVectors], places[kVectors];
    for (int v = 0; v < kVectors; ++v) best[v] = V(-INFINITY), places[v] = V(0);
    for (int64_t y = window.rows.begin; y < window.rows.end; ++y) {
      V place(T((y - window.rows.begin) * kSide));
      for (int64_t x = window.columns.begin; x < window.columns.end; ++x, place = place + V(1)) {
        const T* pixel = &features.at<T>(window.image, c, y, x);
        for (int v = 0; v < kVectors; ++v) {
          const V values = V::load(pixel + v * kLanes);
          if (kWithPlace) places[v] = where_above(values, best[v], place, places[v]);
          best[v] = greater(values, best[v]);
        }
      }
    }
    T values[kVectors * kLanes], at[kVectors * kLanes];
    for (int v = 0; v < kVectors; ++v)
      best[v].store(values + v * kLanes), places[v].store(at + v * kLanes);
    for (int lane = 0; lane < kVectors * kLanes; ++lane) {
      const int64_t down = unsigned(at[lane]) / kSide, across = unsigned(at[lane]) % kSide;
      found(c + lane,
            Peak<T>{values[lane], window.rows.begin + down, window.columns.begin + across});
    }
  }
  for (; c < first + count; ++c) found(c, peak_of<T, T>(window, features, c));
}

// Calls found(channel, bin, peak) for the bins of one box. Planar features are walked by channel.
template <bool kWithPlace, class T, class Found>
void for_each_peak(const T* box, T scale, const Array& features, const Array& pooled, int64_t first,
                   int64_t count, Found found) {
  std::vector<Window> windows;
  for (int64_t row = 0; row < pooled.shape[2]; ++row) {
    for (int64_t column = 0; column < pooled.shape[3]; ++column) {
      windows.push_back(Window::of(box, scale, row, column, features, pooled));
    }
  }
  const int64_t step = features.strides[1] == 1 ? count : 1;
  for (int64_t c = first; c < first + count; c += step) {
    for (size_t bin = 0; bin < windows.size(); ++bin) {
      if (windows[bin].empty()) continue;
      find_peaks<kWithPlace, T>(
          windows[bin], features, c, step,
          [&](int64_t channel, const Peak<T>& peak) { found(channel, bin, peak); });
    }
  }
}

}  // namespace

void roi_pool(const Array& features, const Array& boxes, double scale, const Array& pooled) {
  const int64_t channels = pooled.shape[1], bins = pooled.shape[2] * pooled.shape[3];
  with_real_type(features, [&](auto zero) {
    using T = decltype(zero);
    parallel_for(boxes.shape[0], 4 * channels * bins, [&](int64_t begin, int64_t end) {
      for (int64_t r = begin; r < end; ++r) {
        T* out = pooled.data<T>() + r * channels * bins;
        std::fill_n(out, channels * bins, zero);
        for_each_peak<false>(
            boxes.data<T>() + 5 * r, T(scale), features, pooled, 0, channels,
            [&](int64_t c, int64_t bin, const Peak<T>& peak) { out[c * bins + bin] = peak.value; });
      }
    });
  });
}

void roi_pool_backward(const Array& features, const Array& boxes, double scale,
                       const Array& pooled_grad, bool /* always deterministic */,
                       const Array& features_grad) {
  const int64_t channels = pooled_grad.shape[1], bins = pooled_grad.shape[2] * pooled_grad.shape[3];
  with_real_type(features, [&](auto zero) {
    using T = decltype(zero);
    share_channels(features_grad, 4 * boxes.shape[0] * bins, [&](int64_t first, int64_t count) {
      for (int64_t r = 0; r < boxes.shape[0]; ++r) {
        const T *box = boxes.data<T>() + 5 * r,
                *grads = pooled_grad.data<T>() + r * channels * bins;
        T* image = &features_grad.at<T>(int64_t(box[0]), 0, 0, 0);
        const int64_t* steps = features_grad.strides;
        const auto add = [=](int64_t c, int64_t bin, const Peak<T>& peak) {
          image[c * steps[1] + peak.y * steps[2] + peak.x * steps[3]] += grads[c * bins + bin];
        };
        for_each_peak<true>(box, T(scale), features, pooled_grad, first, count, add);
      }
    });
  });
}

}  // namespace detcli
