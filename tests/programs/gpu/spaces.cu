// nvcc -g -G -arch=sm_90. Every address space, small floats, and clusters of two blocks.
// With an argument, thread 5 of block 3 traps while the others wait at a barrier.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cstdio>

__managed__ int tally = 41;
__managed__ double ratios[2] = {0.5, 0.25};
__constant__ short primes[4] = {2, 3, 5, 7};
__device__ float gain = 1.25f;

__global__ void __cluster_dims__(2, 1, 1) spaces(int *out, int seed, bool traps) {
  __shared__ int fixed[4];
  extern __shared__ float flexible[];
  int id = threadIdx.x;
  int history[3] = {seed, seed + id, -id};
  float level = id * 0.25f;
  __half half = __float2half(level);
  __nv_bfloat16 brain = __float2bfloat16(-level * 2);
  __nv_fp8_e4m3 narrow(level);
  __nv_fp8_e5m2 broad(level * 1024);
  __nv_bfloat162 couple = __floats2bfloat162_rn(1.5f, 300.0f);
  fixed[id % 4] = 10 * (id % 4) + blockIdx.x;
  if (id < 12) flexible[id] = id * 1.5f;
  __syncthreads();
  if (traps && blockIdx.x == 3 && id == 5) __trap();
  __syncthreads();
  float small = __half2float(half) + __bfloat162float(brain) + float(narrow) + float(broad) * 0 + __low2float(couple);
  out[blockIdx.x * 64 + id] = history[id % 3] + fixed[1] + flexible[2] * gain + primes[3] + tally * ratios[0] + small * 0 + level * 0;
}

int main(int argc, char **) {
  int *out, first;
  cudaMalloc(&out, 4 * 64 * sizeof(int));
  spaces<<<4, 64, 12 * sizeof(float)>>>(out, 100, argc > 1);
  cudaError_t status = cudaMemcpy(&first, out, sizeof first, cudaMemcpyDeviceToHost);
  if (status == cudaSuccess) printf("first %d, tally %d\n", first, tally);
  return status;
}
