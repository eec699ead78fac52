// The two warps of every so many blocks come to one line, each some milliseconds after the last:  arrivals BLOCKS EVERY GAP
#include <cstdio>
#include <cstdlib>

__global__ void arrive(int *count, int every, int gap) {
  if (blockIdx.x % every != 0 || !count) return;
  int order = blockIdx.x / every * 2 + threadIdx.x / 32;
  // Naps are counted, since a clock would run on while the GPU is halted.
  for (int naps = 0; naps < order * gap; naps++) __nanosleep(1000000);
  count[order * 32 + threadIdx.x % 32] += 1;  // the meeting place
}

int main(int, char **argv) {
  int blocks = atoi(argv[1]), every = atoi(argv[2]), threads = blocks / every * 64, *count;
  cudaMallocHost(&count, threads * sizeof(int));
  for (int i = 0; i < threads; i++) count[i] = 0;
  arrive<<<1, 64>>>(nullptr, every, 0);
  printf("loaded: %s\n", cudaGetErrorName(cudaDeviceSynchronize())), fflush(stdout);
  getchar();
  arrive<<<blocks, 64>>>(count, every, atoi(argv[3]));
  cudaError_t status = cudaDeviceSynchronize();
  int once = 0;
  for (int i = 0; i < threads; i++) once += count[i] == 1;
  printf("%s, %d threads came once\n", cudaGetErrorName(status), once);
}
