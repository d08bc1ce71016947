// Eight values at a time: AVX2 for floats where the build has it, and otherwise plain loops, which
// compilers turn into the platform's own vectors.
#pragma once

#include "common/array.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace detcli {

constexpr int kLanes = 8;

template <class T>
struct Vec {
  T lanes[kLanes];

  template <class Lane>
  static HOST_DEVICE Vec of(Lane lane) {
    Vec result;
    for (int i = 0; i < kLanes; ++i) result.lanes[i] = lane(i);
    return result;
  }

  Vec() = default;
  explicit Vec(T value) {
    *this = of([&](int) { return value; });
  }
  static Vec load(const T* from) {
    return of([&](int i) { return from[i]; });
  }
  static Vec gather(const T* from, const int* offsets) {
    return of([&](int i) { return from[offsets[i]]; });
  }
  // The values at the offsets, and those that follow them.
  static void gather_pairs(const T* from, const int* offsets, Vec& first, Vec& second) {
    first = gather(from, offsets), second = gather(from + 1, offsets);
  }
  void store(T* to) const {
    for (int i = 0; i < kLanes; ++i) to[i] = lanes[i];
  }

#define DETCLI_LANEWISE(name, expression)            \
  friend HOST_DEVICE Vec name(Vec left, Vec right) { \
    return of([&](int i) {                           \
      const T a = left.lanes[i], b = right.lanes[i]; \
      return expression;                             \
    });                                              \
  }
  DETCLI_LANEWISE(operator+, a + b)
  DETCLI_LANEWISE(operator-, a - b)
  DETCLI_LANEWISE(operator*, a* b)
  DETCLI_LANEWISE(operator/, a / b)
  DETCLI_LANEWISE(lesser, a < b ? a : b)
  DETCLI_LANEWISE(greater, a > b ? a : b)
#undef DETCLI_LANEWISE

  friend HOST_DEVICE Vec multiply_add(Vec a, Vec b, Vec c) { return a * b + c; }

  // Lane by lane: a > b ? yes : no.
  friend HOST_DEVICE Vec where_above(Vec a, Vec b, Vec yes, Vec no) {
    return of([&](int i) { return a.lanes[i] > b.lanes[i] ? yes.lanes[i] : no.lanes[i]; });
  }

  friend HOST_DEVICE bool any_above(Vec a, Vec b) {
    int found = 0;
    for (int i = 0; i < kLanes; ++i) found |= a.lanes[i] > b.lanes[i];
    return found;
  }

  static void transpose(Vec (&rows)[kLanes]) {
    for (int i = 0; i < kLanes; ++i) {
      for (int j = 0; j < i; ++j) {
        const T swapped = rows[i].lanes[j];
        rows[i].lanes[j] = rows[j].lanes[i];
        rows[j].lanes[i] = swapped;
      }
    }
  }
};

#ifdef __AVX2__
template <>
struct Vec<float> {
  __m256 lanes;

  Vec() = default;
  Vec(__m256 values) : lanes(values) {}
  explicit Vec(float value) : lanes(_mm256_set1_ps(value)) {}
  static Vec load(const float* from) { return _mm256_loadu_ps(from); }
  static Vec gather(const float* from, const int* offsets) {
    const __m256i at = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(offsets));
    return _mm256_i32gather_ps(from, at, sizeof(float));
  }
  // Eight plain loads of two values each are far quicker than two gathers.
  static HOST_DEVICE void gather_pairs(const float* from, const int* offsets, Vec& first,
                                       Vec& second) {
    const auto two = [&](int i) {
      return _mm_castsi128_ps(_mm_unpacklo_epi64(_mm_loadu_si64(from + offsets[i]),
                                                 _mm_loadu_si64(from + offsets[i + 1])));
    };
    const __m256 even = _mm256_set_m128(two(4), two(0)), odd = _mm256_set_m128(two(6), two(2));
    first = _mm256_shuffle_ps(even, odd, 0x88), second = _mm256_shuffle_ps(even, odd, 0xDD);
  }
  void store(float* to) const { _mm256_storeu_ps(to, lanes); }

  friend Vec operator+(Vec a, Vec b) { return _mm256_add_ps(a.lanes, b.lanes); }
  friend Vec operator-(Vec a, Vec b) { return _mm256_sub_ps(a.lanes, b.lanes); }
  friend Vec operator*(Vec a, Vec b) { return _mm256_mul_ps(a.lanes, b.lanes); }
  friend Vec operator/(Vec a, Vec b) { return _mm256_div_ps(a.lanes, b.lanes); }
  friend Vec lesser(Vec a, Vec b) { return _mm256_min_ps(a.lanes, b.lanes); }
  friend Vec greater(Vec a, Vec b) { return _mm256_max_ps(a.lanes, b.lanes); }
  friend Vec multiply_add(Vec a, Vec b, Vec c) {
    return _mm256_fmadd_ps(a.lanes, b.lanes, c.lanes);
  }
  friend Vec where_above(Vec a, Vec b, Vec yes, Vec no) {
    return _mm256_blendv_ps(no.lanes, yes.lanes, _mm256_cmp_ps(a.lanes, b.lanes, _CMP_GT_OQ));
  }
  friend bool any_above(Vec a, Vec b) {
    return _mm256_movemask_ps(_mm256_cmp_ps(a.lanes, b.lanes, _CMP_GT_OQ));
  }

  static HOST_DEVICE void transpose(Vec (&rows)[kLanes]) {
    __m256 pairs[kLanes], quads[kLanes];
    for (int i = 0; i < kLanes; i += 2) {
      pairs[i] = _mm256_unpacklo_ps(rows[i].lanes, rows[i + 1].lanes);
      pairs[i + 1] = _mm256_unpackhi_ps(rows[i].lanes, rows[i + 1].lanes);
    }
    for (int i = 0; i < kLanes; i += 4) {
      for (int j = 0; j < 2; ++j) {
        quads[i + 2 * j] = _mm256_shuffle_ps(pairs[i + j], pairs[i + j + 2], 0x44);
        quads[i + 2 * j + 1] = _mm256_shuffle_ps(pairs[i + j], pairs[i + j + 2], 0xEE);
      }
    }
    for (int i = 0; i < 4; ++i) {
      rows[i] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
      rows[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
    }
  }
};
#endif

}  // namespace detcli
