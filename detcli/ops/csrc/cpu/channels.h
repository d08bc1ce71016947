// The inner loops of the sampling kernels, which run over the channels of a pixel.
#pragma once

#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace detcli {

template <int kVectors, class T>
HOST_DEVICE void blend_vectors(const T* pixels, const int64_t* offsets, const T* weights,
                               int64_t taps, T* out) {
  Vec<T> sums[kVectors];
  for (int v = 0; v < kVectors; ++v) sums[v] = Vec<T>(0);
  for (int64_t tap = 0; tap < taps; ++tap) {
    const Vec<T> weight(weights[tap]);
    for (int v = 0; v < kVectors; ++v) {
      sums[v] = multiply_add(weight, Vec<T>::load(pixels + offsets[tap] + v * kLanes), sums[v]);
    }
  }
  for (int v = 0; v < kVectors; ++v) sums[v].store(out + v * kLanes);
}

template <class T>
HOST_DEVICE T blend_one(const T* pixels, const int64_t* offsets, const T* weights, int64_t taps) {
  T sum = 0;
  for (int64_t tap = 0; tap < taps; ++tap) sum += weights[tap] * pixels[offsets[tap]];
  return sum;
}

// out[c] = the weighted sum of the pixels at `offsets`, whose channels lie side by side.
template <class T>
HOST_DEVICE void blend(const T* pixels, const int64_t* offsets, const T* weights, int64_t taps,
                       int64_t channels, T* out) {
  int64_t c = 0;
  for (; c + 8 * kLanes <= channels; c += 8 * kLanes) {
    blend_vectors<8>(pixels + c, offsets, weights, taps, out + c);
  }
  for (; c + 2 * kLanes <= channels; c += 2 * kLanes) {
    blend_vectors<2>(pixels + c, offsets, weights, taps, out + c);
  }
  for (; c + kLanes <= channels; c += kLanes) {
    blend_vectors<1>(pixels + c, offsets, weights, taps, out + c);
  }
  for (; c < channels; ++c) out[c] = blend_one(pixels + c, offsets, weights, taps);
}

// to[c] += weight * from[c].
template <class T>
HOST_DEVICE void add_scaled(const T* from, T weight, int64_t channels, T* to) {
  int64_t c = 0;
  for (; c + kLanes <= channels; c += kLanes) {
    multiply_add(Vec<T>(weight), Vec<T>::load(from + c), Vec<T>::load(to + c)).store(to + c);
  }
  for (; c < channels; ++c) to[c] += weight * from[c];
}

template <class T>
HOST_DEVICE T dot(const T* a, const T* b, int64_t channels) {
  Vec<T> sums(0);
  int64_t c = 0;
  for (; c + kLanes <= channels; c += kLanes) {
    sums = multiply_add(Vec<T>::load(a + c), Vec<T>::load(b + c), sums);
  }
  T lanes[kLanes], sum = 0;
  sums.store(lanes);
  for (T lane : lanes) sum += lane;
  for (; c < channels; ++c) sum += a[c] * b[c];
  return sum;
}

// to[column * to_step + row] = from[row * from_step + column].
template <class T>
void transpose(const T* from, int64_t from_step, int64_t rows, int64_t columns, T* to,
               int64_t to_step) {
  if (rows < kLanes || columns < kLanes) {
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = 0; row < rows; ++row)
        to[column * to_step + row] = from[row * from_step + column];
    }
    return;
  }
  // The last tile of each axis steps back to overlap the one before.
  for (int64_t c = 0; c < columns; c += kLanes) {
    for (int64_t r = 0; r < rows; r += kLanes) {
      const int64_t row = lesser(r, rows - kLanes), column = lesser(c, columns - kLanes);
      Vec<T> tile[kLanes];
      for (int i = 0; i < kLanes; ++i)
        tile[i] = Vec<T>::load(from + (row + i) * from_step + column);
      Vec<T>::transpose(tile);
      for (int i = 0; i < kLanes; ++i) tile[i].store(to + (column + i) * to_step + row);
    }
  }
}

// Whether an (N, C, ...) array has enough channels side by side to fill a vector.
inline bool has_channel_vectors(const Array& array) {
  return array.strides[1] == 1 && array.shape[1] >= kLanes;
}

// Calls body(first channel, count), each thread with channels of its own. Gradients are summed so:
// no two threads meet, and the order of the sums is the same for any number of them.
template <class Body>
void share_channels(const Array& array, int64_t cost_per_channel, Body body) {
  const int64_t channels = array.shape[1], unit = array.strides[1] == 1 ? 2 * kLanes : 1;
  const int64_t share = unit * ceil_div(ceil_div(channels, unit), thread_count());
  parallel_for(ceil_div(channels, share), share * cost_per_channel,
               [&](int64_t begin, int64_t end) {
                 body(begin * share, lesser(end * share, channels) - begin * share);
               });
}

}  // namespace detcli
