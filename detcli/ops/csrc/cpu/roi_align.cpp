// ROI align and resize-and-crop. Each output is a weighted sum of a few pixels. The weights are
// worked out once for a region, with samples that share a pixel merged, and serve every channel.
#include <algorithm>
#include <array>
#include <vector>

#include "common/kernels.h"
#include "cpu/channels.h"

namespace detcli {
namespace {

// For each of several outputs, the offsets and weights of its pixels.
template <class T>
struct Stencil {
  std::vector<int64_t> starts, offsets;
  std::vector<T> weights;

  int64_t outputs() const { return starts.size() - 1; }
  int64_t taps(int64_t output) const { return starts[output + 1] - starts[output]; }

  void along(const Axis<T>& axis, int64_t first_bin, int64_t bins, int64_t stride) {
    starts.assign(1, 0);
    offsets.clear();
    weights.clear();
    for (int64_t bin = first_bin; bin < first_bin + bins; ++bin) {
      for (int sample = 0; sample < axis.samples; ++sample) {
        const Tap<T> tap = axis.tap(bin, sample);
        if (!tap.inside) continue;
        add(tap.low * stride, tap.low_weight);
        add(tap.high * stride, tap.high_weight);
      }
      starts.push_back(offsets.size());
    }
  }

  // Every row with every column.
  void cross(const Stencil& rows, const Stencil& columns) {
    starts.resize(rows.outputs() * columns.outputs() + 1);
    offsets.resize(rows.offsets.size() * columns.offsets.size());
    weights.resize(offsets.size());
    int64_t tap = 0, output = 0;
    for (int64_t row = 0; row < rows.outputs(); ++row) {
      for (int64_t column = 0; column < columns.outputs(); ++column) {
        for (int64_t y = rows.starts[row]; y < rows.starts[row + 1]; ++y) {
          for (int64_t x = columns.starts[column]; x < columns.starts[column + 1]; ++x, ++tap) {
            offsets[tap] = rows.offsets[y] + columns.offsets[x];
            weights[tap] = rows.weights[y] * columns.weights[x];
          }
        }
        starts[++output] = tap;
      }
    }
  }

 private:
  // Samples move one way along the axis, so a pixel that comes again is among the last two.
  void add(int64_t offset, T weight) {
    const int64_t count = offsets.size();
    for (int64_t i = greater(starts.back(), count - 2); i < count; ++i) {
      if (offsets[i] == offset) return void(weights[i] += weight);
    }
    offsets.push_back(offset);
    weights.push_back(weight);
  }
};

// The regions in an order in which each lies near the last, so that its pixels are still cached.
template <class T>
std::vector<int64_t> nearby_order(const Regions<T>& regions, int64_t count) {
  constexpr double kStrip = 16;  // pixels of a level
  std::vector<std::array<int64_t, 5>> keys(count);
  for (int64_t r = 0; r < count; ++r) {
    const int64_t level = regions.level_of ? regions.level_of[r] : 0;
    const T* box = regions.boxes + 5 * r;
    const auto centre = [&](int axis) {
      return clamped((double(box[axis]) + box[axis + 2]) / 2 * regions.pyramid.scales[level], 0.0,
                     1e9);
    };
    keys[r] = {level, int64_t(box[0]), int64_t(centre(2) / kStrip), int64_t(centre(1)), r};
  }
  std::sort(keys.begin(), keys.end());
  std::vector<int64_t> order(count);
  for (int64_t i = 0; i < count; ++i) order[i] = keys[i].back();
  return order;
}

// A few rows of one region's output: the unit of work, small enough to stay in the cache.
template <class T>
class Band {
 public:
  static int64_t rows_in(const Array& sampled) { return ceil_div(256, sampled.shape[3]); }
  static int64_t per_region(const Array& sampled) {
    return ceil_div(sampled.shape[2], rows_in(sampled));
  }

  Band(const Regions<T>& regions, const std::vector<int64_t>& order, const Array& sampled)
      : regions_(regions), order_(order), sampled_(sampled) {}

  void move_to(int64_t index) {
    const int64_t number = order_[index / per_region(sampled_)];
    const int64_t top = index % per_region(sampled_) * rows_in(sampled_);
    const Region<T> region = regions_[number];
    const Array& level = region.features;
    rows_.along(region.rows, top, lesser(rows_in(sampled_), regions_.height - top),
                level.strides[2]);
    columns_.along(region.columns, 0, regions_.width, level.strides[3]);
    stencil.cross(rows_, columns_);
    features = level.data<T>() + region.image_offset;
    channel_step = level.strides[1];
    is_vectorised = has_channel_vectors(level);
    values = &sampled_.at<T>(number, 0, top, 0);
  }

  Stencil<T> stencil;
  T *features, *values;  // the first channel of the region's image, and of the band
  int64_t channel_step;
  bool is_vectorised;

 private:
  const Regions<T>& regions_;
  const std::vector<int64_t>& order_;
  const Array& sampled_;
  Stencil<T> rows_, columns_;
};

// How far apart two channels, and two outputs, of a contiguous or channels-last array are.
struct Steps {
  int64_t channel, output;

  explicit Steps(const Array& sampled) {
    const bool channels_last = sampled.strides[1] == 1;
    channel = channels_last ? 1 : sampled.shape[2] * sampled.shape[3];
    output = channels_last && sampled.shape[1] > 1 ? sampled.shape[1] : 1;
  }
};

template <class T>
void forward(const Regions<T>& regions, T fill, const Array& sampled) {
  const int64_t channels = sampled.shape[1],
                bands = sampled.shape[0] * Band<T>::per_region(sampled);
  const int64_t outputs = lesser(regions.height, Band<T>::rows_in(sampled)) * regions.width;
  const Steps steps(sampled);
  const auto order = nearby_order(regions, sampled.shape[0]);
  parallel_for(bands, outputs * (channels + 32), [&](int64_t begin, int64_t end) {
    Band<T> band(regions, order, sampled);
    const Stencil<T>& stencil = band.stencil;
    std::vector<T> scratch(steps.channel == 1 ? 0 : outputs * channels);
    for (int64_t index = begin; index < end; ++index) {
      band.move_to(index);
      const int64_t* offsets = stencil.offsets.data();
      const T* weights = stencil.weights.data();
      if (band.is_vectorised) {
        T* out = scratch.empty() ? band.values : scratch.data();
        for (int64_t o = 0; o < stencil.outputs(); ++o, out += channels) {
          const int64_t first = stencil.starts[o], taps = stencil.taps(o);
          if (taps)
            blend(band.features, offsets + first, weights + first, taps, channels, out);
          else
            std::fill_n(out, channels, fill);
        }
        if (scratch.empty()) continue;
        transpose(scratch.data(), channels, stencil.outputs(), channels, band.values,
                  steps.channel);
        continue;
      }
      for (int64_t c = 0; c < channels; ++c) {
        const T* plane = band.features + c * band.channel_step;
        for (int64_t o = 0; o < stencil.outputs(); ++o) {
          const int64_t first = stencil.starts[o], taps = stencil.taps(o);
          band.values[c * steps.channel + o * steps.output] =
              taps ? blend_one(plane, offsets + first, weights + first, taps) : fill;
        }
      }
    }
  });
}

template <class T>
void backward(const Regions<T>& regions, const Array& sampled_grad) {
  const int64_t bands = sampled_grad.shape[0] * Band<T>::per_region(sampled_grad);
  const Steps steps(sampled_grad);
  const auto order = nearby_order(regions, sampled_grad.shape[0]);
  const int64_t cost = sampled_grad.shape[0] * regions.height * regions.width;
  share_channels(regions.pyramid.levels[0], cost, [&](int64_t first, int64_t channels) {
    Band<T> band(regions, order, sampled_grad);
    const Stencil<T>& stencil = band.stencil;
    std::vector<T> scratch;
    for (int64_t index = 0; index < bands; ++index) {
      band.move_to(index);
      const T* grads = band.values + first * steps.channel;
      T* features = band.features + first * band.channel_step;
      if (band.is_vectorised) {
        int64_t step = sampled_grad.shape[1];
        if (steps.channel != 1) {
          scratch.resize(stencil.outputs() * (step = channels));
          transpose(grads, steps.channel, channels, stencil.outputs(), scratch.data(), step);
          grads = scratch.data();
        }
        for (int64_t o = 0; o < stencil.outputs(); ++o) {
          for (int64_t tap = stencil.starts[o]; tap < stencil.starts[o + 1]; ++tap) {
            add_scaled(grads + o * step, stencil.weights[tap], channels,
                       features + stencil.offsets[tap]);
          }
        }
        continue;
      }
      for (int64_t c = 0; c < channels; ++c, features += band.channel_step) {
        for (int64_t o = 0; o < stencil.outputs(); ++o) {
          const T grad = grads[c * steps.channel + o * steps.output];
          for (int64_t tap = stencil.starts[o]; tap < stencil.starts[o + 1]; ++tap) {
            features[stencil.offsets[tap]] += stencil.weights[tap] * grad;
          }
        }
      }
    }
  });
}

}  // namespace

void sample_regions(const RegionOptions& options, const std::vector<Array>& levels, double fill,
                    const Array& sampled) {
  with_real_type(sampled, [&](auto zero) {
    using T = decltype(zero);
    forward(options.over<T>(levels, sampled), T(fill), sampled);
  });
}

void sample_regions_backward(const RegionOptions& options, const Array& sampled_grad,
                             bool /* always deterministic */,
                             const std::vector<Array>& level_grads) {
  with_real_type(sampled_grad, [&](auto zero) {
    backward(options.over<decltype(zero)>(level_grads, sampled_grad), sampled_grad);
  });
}

}  // namespace detcli
