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

// Runs work(item, channel, place) for every one of each. If `deterministic`, a channel has one
// thread, which goes through its items in order, so that sums of floats come out the same every
// time.
template <class Work>
void launch_over(int64_t items, Order order, bool deterministic, Work work) {
  const int64_t channels = order.channels, places = order.places;
  const bool channels_first = order.channels_first;
  if (deterministic) {
    return launch(
        channels, KERNEL(int64_t channel) {
          for (int64_t i = 0; i < items * places; ++i) work(i / places, channel, i % places);
        });
  }
  launch(
      items * channels * places, KERNEL(int64_t i) {
        const int64_t item = i / (channels * places), rest = i - item * channels * places;
        if (channels_first)
          work(item, rest % channels, rest / channels);
        else
          work(item, rest / places, rest % places);
      });
}

}  // namespace detcli
