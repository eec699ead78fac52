// A fault while the program fills the GPU, both its warp slots and most of its memory. In block 1000, thread 45 reads
// far out of bounds; with `all`, every thread does. With `few` it is one block, which does not fault.
#include <cstdio>
#include <cstring>

__global__ void crowd(volatile int *cells, size_t stride, bool all) {
  for (int turn = 0; turn < 200; turn++) __nanosleep(100000);
  bool is_culprit = all || (blockIdx.x == 1000 && threadIdx.x == 45);
  cells[threadIdx.x + 1] = cells[is_culprit * stride];
  while (!cells[0]) {}
}

int main(int argc, char **argv) {
  size_t spare, total;
  int *cells;
  cudaMemGetInfo(&spare, &total);
  cudaMalloc(&cells, spare / 4 * 3);
  cudaMemset(cells, 0, 4096);
  const char *mode = argc > 1 ? argv[1] : "";
  crowd<<<strcmp(mode, "few") ? 4000 : 1, 64>>>(cells, 1ull << 38, !strcmp(mode, "all"));
  printf("launched\n"), fflush(stdout);
  printf("%s\n", cudaGetErrorName(cudaDeviceSynchronize()));
}
