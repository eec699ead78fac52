// nvcc -g -G -arch=sm_90. Control flow that a stepper must get right, and faults. The argument picks the kernel.
#include <cassert>
#include <cstdio>
#include <cstring>
#include <initializer_list>
#include <unistd.h>

__device__ int factorial(int n) {
  if (n <= 1) return 1;
  int rest = factorial(n - 1);
  return n * rest;
}

__device__ float block_total(float *tile, float mine) {
  tile[threadIdx.x] = mine;
  __syncthreads();
  float total = 0;
  for (int i = 0; i < blockDim.x; i++) total += tile[i];
  return total;
}

__global__ void paths(int *out) {
  __shared__ float tile[64];
  int id = threadIdx.x;
  int result = 0;
  if (id % 2 == 0) {
    result = factorial(4);
  } else {
    result = -id;
  }
  float total = block_total(tile, id);
  for (int turn = 0; turn < 1000; turn++) result += 2;
  out[blockIdx.x * 64 + id] = result + total;
}

__global__ void handover(int *out) {
  __shared__ volatile int ready;
  ready = 0;
  __syncthreads();
  int waiter = threadIdx.x < 32;
  if (!waiter) ready = 1;
  while (!ready) {}
  out[threadIdx.x] = 1;
}

__global__ void endless(volatile int *out) {
  while (!out[0]) {}
}

__global__ void wild(int *out) {
  long long at = threadIdx.x == 37 ? 1ll << 36 : threadIdx.x;
  out[at] = 1;
  __syncthreads();
}

__global__ void insist(int *out) {
  assert(threadIdx.x != 45);
  out[threadIdx.x] = 1;
}

__global__ void tick(int *out) { out[threadIdx.x] += 1; }

__device__ __forceinline__ int triangle(int turns) {
  int total = 0;
  for (int turn = 1; turn <= turns; turn++) {
    total += turn;
  }
  return total;
}

__global__ void inlined(int *out) {
  int small = threadIdx.x + triangle(1000);
  int large = small + triangle(50000);
  out[threadIdx.x] = large;
}

__global__ void converse(volatile int *out, int side) {
  if (side) out[0] = 1;
  while (!out[side]) {}
  out[1] = 2;
}

int main(int argc, char **argv) {
  const char *kernel = argc > 1 ? argv[1] : "paths";
  int blocks = argc > 2 ? atoi(argv[2]) : 1, *out, first[2] = {};
  cudaMalloc(&out, blocks * 64 * sizeof(int));
  cudaMemset(out, 0, blocks * 64 * sizeof(int));
  printf("started\n"), fflush(stdout);
  if (!strcmp(kernel, "paths")) paths<<<blocks, 64>>>(out);
  if (!strcmp(kernel, "handover")) handover<<<1, 64>>>(out);
  if (!strcmp(kernel, "endless")) endless<<<blocks, 64>>>(out);
  if (!strcmp(kernel, "wild")) wild<<<1, 64>>>(out);
  if (!strcmp(kernel, "insist")) insist<<<1, 64>>>(out);
  if (!strcmp(kernel, "tick"))
    for (int launch = 0; launch < 200; launch++) tick<<<1, 64>>>(out), usleep(10000);
  if (!strcmp(kernel, "converse")) {
    cudaStream_t streams[2];
    for (auto &stream : streams) cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    cudaDeviceSynchronize();
    for (int side : {0, 1}) converse<<<1, 1, 0, streams[side]>>>(out, side);
  }
  if (!strcmp(kernel, "inlined")) inlined<<<1, 64>>>(out);
  if (!strcmp(kernel, "late")) sleep(2), wild<<<1, 64>>>(out);
  printf("launched\n"), fflush(stdout);
  cudaError_t status = cudaDeviceSynchronize();
  cudaMemcpy(first, out, sizeof first, cudaMemcpyDeviceToHost);
  printf("%s: %d %d\n", cudaGetErrorName(status), first[0], first[1]);
  return status != cudaSuccess;
}
