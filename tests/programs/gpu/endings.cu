// Kernels whose last instruction is a bad store. The argument picks one. Alone, each ends with error 700.
#include <cooperative_groups.h>
#include <cstdio>
#include <cstring>

const size_t FAR = 1ull << 34;

__global__ void stray(int *cells, unsigned culprit, size_t distance) {
  unsigned id = blockIdx.x * blockDim.x + threadIdx.x;
  cells[id + (id == culprit) * distance] = id;
}

__global__ void overrun(int *cells) {
  cells[size_t(blockIdx.x) * blockDim.x + threadIdx.x] = 7;
}

// This one is right. Each thread reads what another block wrote before the grid's barrier.
__global__ void rotate(int *cells, int count) {
  int id = blockIdx.x * blockDim.x + threadIdx.x;
  cells[id] = id * id;
  cooperative_groups::this_grid().sync();
  if (id % 3 == 0) return;
  cells[count + id] = cells[(id + 300) % count];
}

int main(int, char **argv) {
  const int COUNT = 1 << 20;
  auto wants = [&](const char *name) { return !strcmp(argv[1], name); };
  int *cells;
  cudaMalloc(&cells, COUNT * sizeof(int));
  cudaMemset(cells, 0, COUNT * sizeof(int));
  printf("cells at %p\n", cells), fflush(stdout);
  if (wants("small")) stray<<<1, 256>>>(cells, 77, FAR);
  if (wants("early")) stray<<<COUNT / 256, 256>>>(cells, 77, FAR);
  if (wants("late")) stray<<<COUNT / 256, 256>>>(cells, COUNT - 5, FAR);
  if (wants("huge")) overrun<<<1 << 20, 256>>>(cells);
  if (wants("large")) overrun<<<1 << 17, 256>>>(cells);
  if (wants("graph")) {
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t launchable;
    cudaStreamCreate(&stream);
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    stray<<<1, 256, 0, stream>>>(cells, 77, FAR);
    cudaStreamEndCapture(stream, &graph);
    cudaGraphInstantiate(&launchable, graph);
    cudaGraphLaunch(launchable, stream);
  }
  if (wants("cooperative")) {
    static int results[2048];
    int count = 2048;
    void *arguments[] = {&cells, &count};
    cudaLaunchCooperativeKernel((void *)rotate, count / 256, 256, arguments);
    cudaMemcpy(results, cells + count, sizeof results, cudaMemcpyDeviceToHost);
    long long sum = 0;
    for (int result : results) sum += result;
    printf("sum %lld\n", sum);
  }
  cudaError_t status = cudaDeviceSynchronize();
  printf("status %d\n", status);
  return status != cudaSuccess;
}
