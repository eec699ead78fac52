// One fault of each kind, in thread 45 of block 2. The argument picks it. Built with -G, with -lineinfo and with neither.
#include <cassert>
#include <cstdio>
#include <cstring>

struct Shape { int rows, columns; };

__device__ __forceinline__ bool is_culprit() { return blockIdx.x == 2 && threadIdx.x == 45; }

__device__ __forceinline__ float peek(const float *cells, size_t at) {
  return cells[at];
}
__device__ __forceinline__ float row(const float *cells, size_t number, size_t stride) {
  return peek(cells, number * stride + threadIdx.x) + 1;
}
__device__ __forceinline__ float tile(const float *cells, size_t stride) {
  return row(cells, is_culprit(), stride) * 3;
}
__global__ void load(float *out, const float *cells, size_t stride, float scale, Shape shape) {
  out[threadIdx.x] = tile(cells, stride) * scale + shape.rows;
}

__global__ void store(float *out, size_t stride) {
  out[is_culprit() * stride + threadIdx.x] = 1;
  __threadfence_system();
  __nanosleep(100000);
}

__global__ void atomic(int *counts, size_t stride) {
  counts[threadIdx.x] = atomicAdd(counts + is_culprit() * stride + 64, 1);
}

__global__ void misaligned(char *bytes, int skew) {
  bytes[512 + threadIdx.x] = *(int *)(bytes + 4 * threadIdx.x + is_culprit() * skew);
}

__global__ void shared(int *out, int beyond) {
  __shared__ int cells[64];
  cells[threadIdx.x] = threadIdx.x;
  __syncthreads();
  out[threadIdx.x] = cells[63 - threadIdx.x + is_culprit() * beyond];
}

__device__ __noinline__ int sink(int depth) { return depth ? sink(depth - 1) * 3 + sink(depth / 2) : 1; }
__global__ void overflow(int *out, int depth) { out[threadIdx.x] = sink(is_culprit() * depth); }

__global__ void jump(int *out, size_t target) {
  if (is_culprit()) out[0] = ((int (*)())target)();
}

__global__ void insist(int *out) {
  assert(!is_culprit() && "the culprit came");
  out[threadIdx.x] = 1;
}

int main(int, char **argv) {
  const size_t FAR = 1ull << 28;
  auto wants = [&](const char *name) { return !strcmp(argv[1], name); };
  float *cells;
  cudaMalloc(&cells, 4096);
  cudaMemset(cells, 0, 4096);
  printf("cells at %p\n", cells), fflush(stdout);
  if (wants("load")) load<<<3, 64>>>(cells + 512, cells, FAR, 0.5f, Shape{6, 7});
  if (wants("store")) store<<<3, 64>>>(cells, FAR);
  if (wants("atomic")) atomic<<<3, 64>>>((int *)cells, FAR);
  if (wants("misaligned")) misaligned<<<3, 64>>>((char *)cells, 2);
  if (wants("shared")) shared<<<3, 64>>>((int *)cells, 1 << 20);
  if (wants("overflow")) overflow<<<3, 64>>>((int *)cells, 100000);
  if (wants("jump")) jump<<<3, 64>>>((int *)cells, 0x100);
  if (wants("insist")) insist<<<3, 64>>>((int *)cells);
  if (wants("configuration")) insist<<<1, 4096>>>((int *)cells), cudaMalloc(&cells, 1ull << 50), cudaGetLastError();
  if (wants("graph")) {
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t launchable;
    cudaStreamCreate(&stream);
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    shared<<<3, 64, 0, stream>>>((int *)cells, 0);
    load<<<3, 64, 0, stream>>>(cells + 512, cells, FAR, 0.5f, Shape{6, 7});
    cudaStreamEndCapture(stream, &graph);
    cudaGraphInstantiate(&launchable, graph);
    cudaGraphLaunch(launchable, stream);
  }
  cudaError_t status = cudaDeviceSynchronize();
  printf("%s\n", cudaGetErrorName(status));
  return status != cudaSuccess;
}
