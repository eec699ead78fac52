// nvcc -g -G. Thread 45 of the 37th launch of 100 overwrites one word.
#include <cstdio>

__global__ void update(int *cells, int launch) {
  int at = launch == 37 && threadIdx.x == 45 ? 200 : threadIdx.x;
  cells[at] = launch;
}

int main() {
  int *cells, victim = 0, zeros[256] = {};
  cudaMalloc(&cells, sizeof zeros);
  cudaMemcpy(cells, zeros, sizeof zeros, cudaMemcpyHostToDevice);
  for (int launch = 1; launch <= 100; launch++) update<<<1, 64>>>(cells, launch);
  cudaMemcpy(&victim, cells + 200, sizeof victim, cudaMemcpyDeviceToHost);
  printf("victim %d\n", victim);
}
