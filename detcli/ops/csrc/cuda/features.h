// What the CUDA kernels that read features have in common.
#pragma once

#include "cuda/launch.h"

namespace detcli {

// Calls `body` with a zero of the type that the features are stored in, and one to compute in.
template <class Body>
void with_feature_type(const Array& features, Body body) {
  if (features.dtype == DType::Float16) return body(Float16(0.0f), 0.0f);
  if (features.dtype == DType::BFloat16) return body(BFloat16(0.0f), 0.0f);
  with_real_type(features, [&](auto zero) { body(zero, zero); });
}

// Neighbouring threads should touch neighbouring memory: channels, if `features` is channels-last,
// and otherwise places.
struct Order {
  int64_t channels, places;  // places per region or image
  bool channels_first;

  Order(const Array& features, int64_t places)
      : channels(features.shape[1]), places(places), channels_first(features.strides[1] == 1) {}
};

// A GPU has no instruction for dividing, and takes several times as long over 64 bits as over 32.
// So indices are split in 32 bits, and only offsets into memory are 64-bit.
using Index = uint32_t;
constexpr int64_t kMostIndices = 0x7FFFFFFF;

// Runs work(item, channel, place) for every one of each. If `deterministic`, a channel has one
// thread, which goes through its items in order, so that sums of floats come out the same every
// time.
template <class Work>
void launch_over(int64_t items, Order order, bool deterministic, Work work) {
  if (order.channels * order.places > kMostIndices)
    throw std::invalid_argument("the output for one box or image must have under 2**31 values");
  const Index channels = order.channels, places = order.places, values = channels * places;
  const bool channels_first = order.channels_first;
  if (deterministic) {
    return launch(
        channels, KERNEL(int64_t channel) {
          for (int64_t item = 0; item < items; ++item) {
            for (Index place = 0; place < places; ++place) work(item, channel, place);
          }
        });
  }
  const int64_t items_at_once = kMostIndices / greater<Index>(values, 1);
  for (int64_t first = 0; first < items; first += items_at_once) {
    launch(
        lesser(items_at_once, items - first) * values, KERNEL(int64_t i) {
          const Index item = Index(i) / values, rest = Index(i) - item * values;
          if (channels_first)
            work(first + item, rest % channels, rest / channels);
          else
            work(first + item, rest / places, rest % places);
        });
  }
}

}  // namespace detcli
