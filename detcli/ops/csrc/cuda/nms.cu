// Greedy NMS in chunks of sorted boxes, so that scratch memory is at most 2 MB for any number. For
// each chunk: a bit for every pair within it, a sweep over those bits, and then its kept boxes
// against all later ones. Nothing comes back to the host in between.
#include "common/box.h"
#include "cuda/kernels.h"
#include "cuda/launch.h"

namespace detcli {
namespace cuda_nms {

constexpr int kBits = 64, kChunk = kBits * kBits;

template <class T>
struct Candidates {
  const Box<T>* boxes;
  const int64_t* groups;
  T threshold;

  HOST_DEVICE bool overlap(int64_t a, int64_t b) const {
    if (groups && groups[a] != groups[b]) return false;
    return iou(boxes[a], boxes[a].area(), boxes[b], boxes[b].area()) > threshold;
  }
};

template <class T>
void settle_chunk(Candidates<T> all, int64_t first, int count, uint64_t* scratch, bool* alive) {
  const int words = int(ceil_div(count, kBits));
  uint64_t *standing = scratch, *victims = scratch + words;  // victims is (words, count)

  launch(
      int64_t(words) * count, KERNEL(int64_t i) {
        const int word = int(i / count), box = int(i % count),
                  end = lesser(count, (word + 1) * kBits);
        uint64_t bits = 0;
        for (int other = greater(word * kBits, box + 1); alive[first + box] && other < end;
             ++other) {
          bits |= uint64_t(all.overlap(first + box, first + other)) << (other % kBits);
        }
        victims[i] = bits;
        if (box != 0) return;
        bits = 0;
        for (int other = word * kBits; other < end; ++other)
          bits |= uint64_t(alive[first + other]) << (other % kBits);
        standing[word] = bits;
      });

  // In round w, word w has no enemies left outside itself. Each later thread works out for itself
  // which of its boxes are kept, and strikes their victims from its own word.
  launch_rounds(
      words, words, KERNEL(int round, int word) {
        if (word < round) return;
        const int start = round * kBits, end = lesser(count, start + kBits);
        uint64_t kept = standing[round], struck = 0;
        for (int box = start; box < end; ++box) {
          // Loaded whatever `kept` says, so that the loads need not wait for one another.
          const uint64_t near = victims[round * count + box], far = victims[word * count + box];
          const uint64_t if_kept = 0 - (kept >> (box - start) & 1);
          kept &= ~(near & if_kept);
          struck |= far & if_kept;
        }
        if (word > round) return void(standing[word] &= ~struck);
        for (int box = start; box < end; ++box) alive[first + box] = kept >> (box - start) & 1;
      });
}

template <class T>
void suppress(Candidates<T> all, int64_t total, uint64_t* scratch, bool* alive) {
  for (int64_t first = 0; first < total; first += kChunk) {
    settle_chunk(all, first, int(lesser<int64_t>(kChunk, total - first)), scratch, alive);
    const int64_t later = total - first - kChunk;
    // Threads that share a later box only ever clear its flag, so their order does not matter.
    launch(
        later * kBits, KERNEL(int64_t i) {
          const int64_t box = first + kChunk + i % later, start = first + i / later * kBits;
          if (!alive[box]) return;
          for (int64_t better = start; better < start + kBits; ++better) {
            if (alive[better] && all.overlap(better, box)) return void(alive[box] = false);
          }
        });
  }
}

}  // namespace cuda_nms

int64_t nms_scratch_size(int64_t boxes) {
  const int64_t count = lesser<int64_t>(boxes, cuda_nms::kChunk);
  return ceil_div(count, cuda_nms::kBits) * (count + 1);
}

void nms_sorted(const Array& boxes, const std::optional<Array>& groups, double threshold,
                const Array& scratch, const Array& alive) {
  with_real_type(boxes, [&](auto zero) {
    using T = decltype(zero);
    const cuda_nms::Candidates<T> all{boxes.data<Box<T>>(),
                                      groups ? groups->data<int64_t>() : nullptr,
                                      rounded_down<T>(threshold)};
    cuda_nms::suppress(all, boxes.shape[0], scratch.data<uint64_t>(), alive.data<bool>());
  });
}

}  // namespace detcli
