// The CUDA kernels, compiled as plain C++.
#include "cuda/grid_sample.cu"
#include "cuda/iou.cu"
#include "cuda/nms.cu"
#include "cuda/roi_align.cu"
#include "cuda/roi_pool.cu"
#include "cuda/stream.cu"
