// Where ROI align, resize-and-crop and ROI pool read their features.
#pragma once

#include <cmath>

#include "common/array.h"

namespace detcli {

// The same numbers as `Rule` in detcli/ops/reference/roi_align.py.
enum class Rule { Aligned, Unaligned, CropBilinear, CropNearest };

// The cap on the adaptive grid, for each axis of a bin.
constexpr int kMostSamples = 256;

// A sample between two pixels of an axis.
template <class T>
struct Tap {
  int64_t low, high;
  T low_weight, high_weight;
  bool inside;
};

// One axis of a region: `bins` outputs, each the mean of `samples` taps.
template <class T>
class Axis {
 public:
  HOST_DEVICE Axis(Rule rule, T from, T to, T scale, int64_t bins, int ratio, int64_t size)
      : rule_(rule), from_(from), to_(to), bins_(bins), size_(size) {
    if (rule != Rule::Aligned && rule != Rule::Unaligned) return;
    const T shift = rule == Rule::Aligned ? T(0.5) : T(0);
    from_ = from * scale - shift;
    const T length = (to * scale - shift) - from_;
    bin_size_ = (rule == Rule::Unaligned ? greater(T(1), length) : length) / T(bins);
    samples = ratio > 0 ? ratio : int(clamped(std::ceil(bin_size_), T(0), T(kMostSamples)));
  }

  // Every range test is written so that NaN fails it.
  HOST_DEVICE Tap<T> tap(int64_t bin, int sample) const {
    const T last = T(size_ - 1);
    T at;
    if (rule_ == Rule::Aligned || rule_ == Rule::Unaligned) {
      at = from_ + T(bin) * bin_size_ + (T(sample) + T(0.5)) * bin_size_ / T(samples);
      if (!(at >= -1 && at <= T(size_))) return {};
    } else {
      // In this order a corner at 0 or 1 lands exactly on the edge, and not just beyond it.
      const T steps = T(bins_ - 1);
      at = bins_ == 1 ? (from_ + to_) * last / 2
                      : (from_ * (steps - T(bin)) + to_ * T(bin)) * last / steps;
      if (!(at >= 0 && at <= last)) return {};
      if (rule_ == Rule::CropNearest) at = std::floor(at + T(0.5));
    }
    at = clamped(at, T(0), last);
    const int64_t low = lesser(int64_t(at), size_ - 1);
    const T share = at - T(low);
    return {low, lesser(low + (share > 0), size_ - 1), (1 - share) / samples, share / samples,
            true};
  }

  int samples = 1;

 private:
  Rule rule_;
  T from_, to_, bin_size_ = 0;
  int64_t bins_, size_;
};

// The levels of a feature pyramid, each (N, C, H, W) with any strides.
struct Pyramid {
  static constexpr int kMostLevels = 8;

  Array levels[kMostLevels];
  double scales[kMostLevels];
};

template <class T>
struct Region {
  const Array& features;
  int64_t image_offset;
  Axis<T> rows, columns;
};

// R regions of a pyramid, and how to sample them.
template <class T>
struct Regions {
  Pyramid pyramid;
  const T* boxes;           // (R, 5) of image, x1, y1, x2, y2
  const int64_t* level_of;  // (R,), or null for the first level
  Rule rule;
  int ratio;
  int64_t height, width;  // of the output

  HOST_DEVICE Region<T> operator[](int64_t index) const {
    const int64_t level = level_of ? level_of[index] : 0;
    const Array& features = pyramid.levels[level];
    const T scale = T(pyramid.scales[level]), *box = boxes + 5 * index;
    return {features, int64_t(box[0]) * features.strides[0],
            Axis<T>(rule, box[2], box[4], scale, height, ratio, features.shape[2]),
            Axis<T>(rule, box[1], box[3], scale, width, ratio, features.shape[3])};
  }
};

// The pixels from `begin` up to `end` of an axis.
struct Span {
  int64_t begin, end;
};

// ROI pool rounds a box to whole pixels, both ends included, and lets its bins overlap.
template <class T>
HOST_DEVICE Span pooled_span(T from, T to, T scale, int64_t bin, int64_t bins, int64_t size) {
  const T first = std::round(from * scale), last = std::round(to * scale);
  const T bin_size = greater(T(1), last - first + 1) / T(bins);
  if (!is_finite(first) || !is_finite(bin_size)) return {0, 0};
  const T begin = std::floor(T(bin) * bin_size) + first;
  const T end = std::ceil(T(bin + 1) * bin_size) + first;
  return {lesser(int64_t(clamped(begin, T(0), T(size))), size),
          lesser(int64_t(clamped(end, T(0), T(size))), size)};
}

// One output of ROI pool, in every channel.
struct Window {
  int64_t image;
  Span rows, columns;

  template <class T>
  HOST_DEVICE static Window of(const T* box, T scale, int64_t row, int64_t column,
                               const Array& features, const Array& pooled) {
    return {int64_t(box[0]),
            pooled_span(box[2], box[4], scale, row, pooled.shape[2], features.shape[2]),
            pooled_span(box[1], box[3], scale, column, pooled.shape[3], features.shape[3])};
  }

  HOST_DEVICE bool empty() const { return rows.begin >= rows.end || columns.begin >= columns.end; }
};

template <class T>
struct Peak {
  T value;
  int64_t y, x;
};

// The first largest value of a window that is not empty. NaN is never the largest.
template <class T, class Stored>
HOST_DEVICE Peak<T> peak_of(const Window& window, const Array& features, int64_t channel) {
  Peak<T> peak{T(-INFINITY), window.rows.begin, window.columns.begin};
  for (int64_t y = window.rows.begin; y < window.rows.end; ++y) {
    for (int64_t x = window.columns.begin; x < window.columns.end; ++x) {
      const T value = T(features.at<Stored>(window.image, channel, y, x));
      if (value > peak.value) peak = {value, y, x};
    }
  }
  return peak;
}

}  // namespace detcli
