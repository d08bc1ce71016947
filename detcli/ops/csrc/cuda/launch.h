// All of the CUDA kernels that cannot run on a CPU: launches, barriers and atomics.
//
// A kernel's work is a host-and-device function of its index. Compiled without nvcc, the same
// files take tests/ops/emulation/launch.h in place of this, and run in plain loops.
#pragma once

#ifndef __CUDACC__
#include "emulation/launch.h"
#else

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <string>

#include "common/array.h"

#define KERNEL [=] __host__ __device__

namespace detcli {

using Float16 = __half;
using BFloat16 = __nv_bfloat16;

inline thread_local cudaStream_t current_stream;

inline void check(cudaError_t status) {
  if (status != cudaSuccess)
    throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

inline void select_stream(int device, uintptr_t stream) {
  check(cudaSetDevice(device));
  current_stream = reinterpret_cast<cudaStream_t>(stream);
}

// Without __grid_constant__, each thread that indexes a captured pyramid would get its own copy.
template <class Work>
__global__ void run_all(int64_t count, const __grid_constant__ Work work) {
  const int64_t threads = int64_t(gridDim.x) * blockDim.x;
  for (int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x; i < count; i += threads) work(i);
}

// Runs work(i) for each i below `count`, in any order.
template <class Work>
void launch(int64_t count, Work work) {
  constexpr int kThreads = 256;
  if (count <= 0) return;
  const int blocks = int(lesser<int64_t>(ceil_div(count, kThreads), 1 << 20));
  run_all<<<blocks, kThreads, 0, current_stream>>>(count, work);
  check(cudaGetLastError());
}

template <class Work>
__global__ void run_rounds(int rounds, Work work) {
  for (int round = 0; round < rounds; ++round) {
    work(int64_t(blockIdx.x), round, int(threadIdx.x));
    __syncthreads();
  }
}

// Runs work(block, round, thread), with a barrier within each block after each round.
template <class Work>
void launch_rounds(int64_t blocks, int rounds, int threads, Work work) {
  if (blocks <= 0) return;
  run_rounds<<<unsigned(blocks), threads, 0, current_stream>>>(rounds, work);
  check(cudaGetLastError());
}

struct NoWork {
  __host__ __device__ void operator()(int64_t) const {}
};

// Asking after any one kernel fails if the driver is too old, or the build has no code for the GPU.
inline std::string launch_problem(int device) {
  cudaFuncAttributes attributes;
  cudaError_t status = cudaSetDevice(device);
  if (status == cudaSuccess) status = cudaFuncGetAttributes(&attributes, run_all<NoWork>);
  cudaGetLastError();  // It clears the error.
  return status == cudaSuccess ? "" : cudaGetErrorString(status);
}

template <class T>
HOST_DEVICE void atomic_add(T* sum, T value) {
#ifdef __CUDA_ARCH__
  atomicAdd(sum, value);
#endif
}

// For values that are not negative, whose order is that of their bits.
template <class T>
HOST_DEVICE void atomic_max(T* most, T value) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(T) == 4)
    atomicMax(reinterpret_cast<int*>(most), __float_as_int(value));
  else
    atomicMax(reinterpret_cast<long long*>(most), __double_as_longlong(value));
#endif
}

}  // namespace detcli

#endif
