// Sixteen floats at a time, with AVX-512. Only the convolutions use it.
#pragma once

#include <immintrin.h>

namespace detcli {

struct WideVec {
  __m512 lanes;

  WideVec() = default;
  WideVec(__m512 values) : lanes(values) {}
  explicit WideVec(float value) : lanes(_mm512_set1_ps(value)) {}
  static WideVec load(const float* from) { return _mm512_loadu_ps(from); }
  void store(float* to) const { _mm512_storeu_ps(to, lanes); }

  friend WideVec operator+(WideVec a, WideVec b) { return _mm512_add_ps(a.lanes, b.lanes); }
  friend WideVec operator-(WideVec a, WideVec b) { return _mm512_sub_ps(a.lanes, b.lanes); }
  friend WideVec operator*(WideVec a, WideVec b) { return _mm512_mul_ps(a.lanes, b.lanes); }
  friend WideVec greater(WideVec a, WideVec b) { return _mm512_max_ps(a.lanes, b.lanes); }
  friend WideVec multiply_add(WideVec a, WideVec b, WideVec c) {
    return _mm512_fmadd_ps(a.lanes, b.lanes, c.lanes);
  }
};

}  // namespace detcli
