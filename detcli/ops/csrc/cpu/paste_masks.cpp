// Pastes masks straight to COCO's RLE. Down a column of the image the mask is linear between its
// own rows, so pixels are looked at one by one only where it crosses the threshold.
#include <cmath>

#include "common/box.h"
#include "cpu/kernels.h"
#include "cpu/parallel.h"

namespace detcli {
namespace {

constexpr float kThreshold = 0.5f;

class RleWriter {
 public:
  // From `pixel` on, counted down the columns, the mask has this value.
  void set(int64_t pixel, bool value) {
    if (value == (edges_.size() % 2 == 1)) return;
    if (!edges_.empty() && edges_.back() == pixel) return edges_.pop_back();
    edges_.push_back(pixel);
  }

  // The format is described at `runs_of` in detcli/structures/rle.py.
  std::string finish(int64_t pixels) {
    if (edges_.empty() || edges_.back() != pixels) edges_.push_back(pixels);
    const auto run = [&](size_t i) { return edges_[i] - (i ? edges_[i - 1] : 0); };
    std::string text;
    for (size_t i = 0; i < edges_.size(); ++i) {
      int64_t value = run(i) - (i > 2 ? run(i - 2) : 0);
      for (; value < -16 || value > 15; value >>= 5) text += char('0' + 32 + (value & 31));
      text += char('0' + (value & 31));
    }
    return text;
  }

 private:
  std::vector<int64_t> edges_;
};

// The image's pixels along one axis that a mask reaches, in the mask's cells. The mask has a border
// of zeros, so cell 1 is its first.
struct Reach {
  int64_t first = 0;
  std::vector<int> cells;
  std::vector<float> shares;

  Reach(float from, float to, int64_t mask_size, int64_t image_size) {
    const double margin = (double(to) - from) / mask_size + 1;
    const auto inside = [&](double at) { return int64_t(clamped(at, 0.0, double(image_size))); };
    for (int64_t pixel = inside(from - margin); pixel < inside(to + margin); ++pixel) {
      const float at = (pixel + 0.5f - from) / (to - from) * mask_size + 0.5f;
      if (!(at > 0 && at < mask_size + 1)) continue;
      if (cells.empty()) first = pixel;
      cells.push_back(int(at));
      shares.push_back(at - int(at));
    }
  }
};

std::string paste(const float* mask, int64_t rows, int64_t columns, const Box<float>& box,
                  int64_t height, int64_t width) {
  RleWriter rle;
  if (!box.finite() || !(box.x2 > box.x1 && box.y2 > box.y1)) return rle.finish(height * width);
  const Reach across(box.x1, box.x2, columns, width), down(box.y1, box.y2, rows, height);
  std::vector<float> by_column((columns + 2) * (rows + 2)), line(rows + 2);
  for (int64_t i = 0; i < rows * columns; ++i) {
    by_column[(i % columns + 1) * (rows + 2) + i / columns + 1] = mask[i];
  }
  std::vector<int64_t> stretches;  // where the pixels between the same two rows of the mask start
  for (size_t y = 0; y < down.cells.size(); ++y) {
    if (y == 0 || down.cells[y] != down.cells[y - 1]) stretches.push_back(y);
  }
  stretches.push_back(down.cells.size());

  for (size_t x = 0; x < across.cells.size(); ++x) {
    const float *left = &by_column[across.cells[x] * (rows + 2)], *right = left + rows + 2;
    for (int64_t i = 0; i < rows + 2; ++i)
      line[i] = left[i] + across.shares[x] * (right[i] - left[i]);
    const int64_t top = (across.first + x) * height + down.first;
    for (size_t s = 0; s + 1 < stretches.size(); ++s) {
      const float above = line[down.cells[stretches[s]]],
                  below = line[down.cells[stretches[s]] + 1];
      const bool crosses = (above >= kThreshold) != (below >= kThreshold);
      for (int64_t y = stretches[s]; y < (crosses ? stretches[s + 1] : stretches[s] + 1); ++y) {
        rle.set(top + y, above + down.shares[y] * (below - above) >= kThreshold);
      }
    }
    rle.set(top + stretches.back(), false);
  }
  return rle.finish(height * width);
}

}  // namespace

std::vector<std::string> paste_to_rle(const Array& masks, const Array& boxes, int64_t height,
                                      int64_t width) {
  const int64_t rows = masks.shape[1], columns = masks.shape[2];
  std::vector<std::string> counts(masks.shape[0]);
  parallel_for(masks.shape[0], rows * width / 4, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      counts[i] = paste(masks.data<float>() + i * rows * columns, rows, columns,
                        boxes.data<Box<float>>()[i], height, width);
    }
  });
  return counts;
}

}  // namespace detcli
