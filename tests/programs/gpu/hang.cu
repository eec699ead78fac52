// Warp 2 of block 1 waits for a flag that nobody sets, so the other warps of that block never pass the barrier.
// With `busy` it counts instead, which takes as long but makes progress. A second argument is the number of blocks.
#include <cstdio>
#include <cstring>

__global__ void exchange(volatile int *flag, bool is_busy) {
  __shared__ int ready[4];
  int warp = threadIdx.x / 32;
  unsigned long long turns = 0;
  if (blockIdx.x >= 1 && warp == 2) {
    if (is_busy) {
      while (!*flag) turns += threadIdx.x;
    } else {
      while (!*flag) {}
    }
  }
  ready[warp] = warp + turns;
  __syncthreads();
  flag[1 + warp] = ready[2];
}

int main(int argc, char **argv) {
  int *flag;
  cudaMalloc(&flag, 64);
  cudaMemset(flag, 0, 64);
  exchange<<<argc > 2 ? atoi(argv[2]) : 2, 128>>>(flag, argc > 1 && !strcmp(argv[1], "busy"));
  printf("launched\n"), fflush(stdout);
  printf("%s\n", cudaGetErrorName(cudaDeviceSynchronize()));
}
