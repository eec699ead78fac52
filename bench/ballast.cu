// Faults, for a core dump whose warps and memory both grow with the argument:  ballast SCALE
#include <cstdlib>

__global__ void ballast(volatile int *cells) {
  for (int turn = 0; turn < 100; turn++) __nanosleep(100000);
  if (blockIdx.x == 0) cells[1ull << 38] = 1;
  while (!cells[0]) {}
}

int main(int, char **argv) {
  size_t scale = atoi(argv[1]);
  int *cells;
  cudaMalloc(&cells, scale * 30 << 20);
  cudaMemset(cells, 0, scale * 30 << 20);
  ballast<<<scale * 100, 64>>>(cells);
  cudaDeviceSynchronize();
}
