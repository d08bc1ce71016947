#include "cpu/channels.h"
#include "cpu/kernels.h"

namespace detcli {

void transpose_planes(const Array& from, const Array& to) {
  constexpr int64_t kTile = 64;
  const int64_t rows = from.shape[1], columns = from.shape[2];
  const int64_t across = ceil_div(columns, kTile), tiles = ceil_div(rows, kTile) * across;
  with_real_type(from, [&](auto zero) {
    using T = decltype(zero);
    parallel_for(from.shape[0] * tiles, kTile * kTile / 4, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        // The short axis goes fastest, so that each thread works along one stretch of both arrays.
        const int64_t plane = i / tiles * rows * columns, tile = i % tiles, down = tiles / across;
        const int64_t row = kTile * (rows < columns ? tile % down : tile / across);
        const int64_t column = kTile * (rows < columns ? tile / down : tile % across);
        transpose(from.data<T>() + plane + row * columns + column, columns,
                  lesser(kTile, rows - row), lesser(kTile, columns - column),
                  to.data<T>() + plane + column * rows + row, rows);
      }
    });
  });
}

}  // namespace detcli
