// Stands in for csrc/cuda/launch.h, so that the CUDA kernels' own code runs in loops on the CPU.
#pragma once

#include <cmath>
#include <cstring>
#include <string>

#include "common/array.h"

#define KERNEL [=]

namespace detcli {

struct Float16 {
  uint16_t bits;

  explicit Float16(float value) {
    const float size = std::fabs(value);
    const int exponent = greater(size > 0 ? std::ilogb(size) : -14, -14);
    bits = std::isnan(value) ? 0x7E00
           : size >= 65520
               ? 0x7C00
               : ((exponent + 14) << 10) + int(std::nearbyint(std::ldexp(size, 10 - exponent)));
    bits |= std::signbit(value) << 15;
  }

  explicit operator float() const {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    const float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                                      : std::ldexp(float(fraction + (exponent ? 1024 : 0)),
                                                   greater(exponent, 1) - 25);
    return bits >> 15 ? -size : size;
  }
};

struct BFloat16 {
  uint16_t bits;

  explicit BFloat16(float value) {
    uint32_t all;
    std::memcpy(&all, &value, sizeof all);
    bits = std::isnan(value) ? 0x7FC0 : (all + 0x7FFF + (all >> 16 & 1)) >> 16;
  }

  explicit operator float() const {
    const uint32_t all = uint32_t(bits) << 16;
    float value;
    std::memcpy(&value, &all, sizeof value);
    return value;
  }
};

inline void select_stream(int, uintptr_t) {}

inline std::string launch_problem(int) { return ""; }

// Backwards, so that a kernel that counts on the order of its threads fails.
template <class Work>
void launch(int64_t count, Work work) {
  for (int64_t i = count - 1; i >= 0; --i) work(i);
}

template <class Work>
void launch_rounds(int64_t blocks, int rounds, int threads, Work work) {
  for (int round = 0; round < rounds; ++round) {
    for (int64_t block = 0; block < blocks; ++block) {
      for (int i = 0; i < threads; ++i) work(block, round, round % 2 ? i : threads - 1 - i);
    }
  }
}

template <class T>
void atomic_add(T* sum, T value) {
  *sum += value;
}

template <class T>
void atomic_max(T* most, T value) {
  *most = greater(*most, value);
}

}  // namespace detcli
