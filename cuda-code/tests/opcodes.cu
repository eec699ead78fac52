// Kernels that use the opcodes which tests/programs/gpu/control.cu lacks. They are only compiled, never run.
#include <cuda_pipeline.h>
#include <cuda_fp16.h>

__global__ void floats(float *v, int *n, __half2 *h) {
  int i = threadIdx.x;
  float x = fminf(v[i] * v[i + 1], fmaf(v[i + 2], v[i + 3], (float)n[i]));
  v[i] = x > v[i + 4] ? x : v[i + 5] * x;
  h[i] = __hfma2(h[i], h[i + 1], h[i + 2]);
}

__global__ void flags(int *v) {
  int bits = v[threadIdx.x];
#pragma unroll
  for (int bit = 0; bit < 7; bit++)
    if (bits >> bit & 1) v[64 * bit + 64] = bit;
}

__global__ void search(int *v, int n) {
  __shared__ int staged[64];
  __pipeline_memcpy_async(&staged[threadIdx.x], &v[blockIdx.x], 4);
  __pipeline_commit();
  __pipeline_wait_prior(0);
  for (int i = 0; i < n; i++) {
    for (int j = 0; j < staged[i]; j++) {
      if (v[j] == threadIdx.x) goto found;
      if (v[j] < 0) atomicAdd(v, 1);
    }
    v[i]++;
  }
  v[1] = 0;
found:
  __syncwarp();
  v[2] = __shfl_sync(~0u, n, v[3]);
}
