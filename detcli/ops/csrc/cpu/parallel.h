// Loops over PyTorch's own OpenMP threads, so `torch.set_num_threads` governs them.
#pragma once

#include <exception>

#include "common/array.h"

#ifdef _OPENMP
#include <omp.h>
#endif

namespace detcli {

inline int thread_count() {
#ifdef _OPENMP
  return omp_in_parallel() ? 1 : omp_get_max_threads();
#else
  return 1;
#endif
}

// Calls body(begin, end) on pieces of [0, count). `cost` is the rough number of operations for one
// index, and decides whether waking the threads pays.
template <class Body>
void parallel_for(int64_t count, int64_t cost, Body body) {
  constexpr int64_t kLeastWork = 1 << 15, kPiecesPerThread = 8;
  const int64_t threads = thread_count();
  const int64_t piece = greater(ceil_div(kLeastWork, greater<int64_t>(cost, 1)),
                                ceil_div(count, threads * kPiecesPerThread));
  if (threads == 1 || piece >= count) return body(int64_t(0), count);
  std::exception_ptr failure;  // An exception must not leave a parallel region.
#ifdef _OPENMP
#pragma omp parallel for schedule(dynamic)
#endif
  for (int64_t begin = 0; begin < count; begin += piece) {
    try {
      body(begin, lesser(begin + piece, count));
    } catch (...) {
#ifdef _OPENMP
#pragma omp critical
#endif
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace detcli
