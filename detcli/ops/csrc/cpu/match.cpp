// IoU matching. Anchors come in the order of their grid, so a block of them covers a small part of
// the image, and most objects are dismissed for the whole block at once.
#include <algorithm>
#include <vector>

#include "common/kernels.h"
#include "cpu/box_lanes.h"
#include "cpu/parallel.h"

namespace detcli {
namespace {

constexpr int kGroups = 32, kBlock = kGroups * kLanes;

template <class T>
struct AnchorBlock {
  const int64_t first, count;
  BoxLanes<T> groups[kGroups];
  Box<T> hull{INFINITY, INFINITY, -INFINITY, -INFINITY};

  AnchorBlock(const Box<T>* anchors, int64_t anchor_count, int64_t index)
      : first(index * kBlock), count(lesser<int64_t>(kBlock, anchor_count - first)) {
    for (int i = 0; i < count; ++i) {
      const Box<T>& box = anchors[first + i];
      groups[i / kLanes].set(i % kLanes, box);
      hull = {lesser(box.x1, hull.x1), lesser(box.y1, hull.y1), greater(box.x2, hull.x2),
              greater(box.y2, hull.y2)};
    }
  }

  bool touches(const Box<T>& box) const {
    return box.x1 < hull.x2 && box.x2 > hull.x1 && box.y1 < hull.y2 && box.y2 > hull.y1;
  }
};

template <class T>
void match(const Box<T>* anchors, int64_t anchor_count, const Box<T>* objects, int64_t object_count,
           T* object_ious, T* ious, int64_t* indices, bool* is_best) {
  using V = Vec<T>;
  const int64_t blocks = ceil_div(anchor_count, kBlock), cost = kBlock * (8 + object_count / 8);
  std::vector<T> peaks(blocks * object_count);  // each object's best IoU within each block
  parallel_for(blocks, cost, [&](int64_t begin, int64_t end) {
    for (int64_t b = begin; b < end; ++b) {
      const AnchorBlock<T> block(anchors, anchor_count, b);
      T best[kBlock] = {}, best_object[kBlock], lanes[kLanes];
      std::fill_n(best_object, kBlock, -1);
      for (int64_t object = 0; object < object_count; ++object) {
        if (!block.touches(objects[object])) continue;
        const Probe<T> probe(objects[object]);
        V peak(0);
        for (int i = 0; i < kBlock; i += kLanes) {
          const V overlap = probe.iou_with(block.groups[i / kLanes]), so_far = V::load(best + i);
          where_above(overlap, so_far, V(T(object)), V::load(best_object + i))
              .store(best_object + i);
          greater(overlap, so_far).store(best + i);
          peak = greater(overlap, peak);
        }
        peak.store(lanes);
        peaks[b * object_count + object] = *std::max_element(lanes, lanes + kLanes);
      }
      std::copy_n(best, block.count, ious + block.first);
      for (int i = 0; i < block.count; ++i) indices[block.first + i] = int(best_object[i]);
    }
  });
  for (int64_t b = 0; b < blocks; ++b) {
    const T* row = peaks.data() + b * object_count;
    for (int64_t o = 0; o < object_count; ++o) object_ious[o] = greater(row[o], object_ious[o]);
  }

  // Only the blocks that hold some object's best anchor are gone through again.
  parallel_for(blocks, object_count, [&](int64_t begin, int64_t end) {
    for (int64_t b = begin; b < end; ++b) {
      std::optional<AnchorBlock<T>> block;
      for (int64_t object = 0; object < object_count; ++object) {
        const T wanted = object_ious[object];
        if (wanted == 0 || peaks[b * object_count + object] != wanted) continue;
        if (!block) block.emplace(anchors, anchor_count, b);
        const Probe<T> probe(objects[object]);
        T overlaps[kBlock];
        for (int g = 0; g < kGroups; ++g)
          probe.iou_with(block->groups[g]).store(overlaps + g * kLanes);
        for (int i = 0; i < block->count; ++i) is_best[block->first + i] |= overlaps[i] == wanted;
      }
    }
  });
}

}  // namespace

void match_boxes(const Array& anchors, const Array& objects, const Array& object_ious,
                 const Array& ious, const Array& indices, const Array& is_best) {
  const int64_t anchor_count = anchors.shape[1], object_count = objects.shape[1];
  // An object's index rides in a lane of floats.
  if (object_count > 1 << 24) throw std::invalid_argument("objects must number at most 2**24");
  with_real_type(anchors, [&](auto zero) {
    using T = decltype(zero);
    for (int64_t image = 0; image < anchors.shape[0]; ++image) {
      const int64_t first_anchor = image * anchor_count, first_object = image * object_count;
      match(anchors.data<Box<T>>() + image * anchors.strides[0] / 4, anchor_count,
            objects.data<Box<T>>() + first_object, object_count,
            object_ious.data<T>() + first_object, ious.data<T>() + first_anchor,
            indices.data<int64_t>() + first_anchor, is_best.data<bool>() + first_anchor);
    }
  });
}

}  // namespace detcli
