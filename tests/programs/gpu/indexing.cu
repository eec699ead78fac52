// Loads whose addresses are made in different ways, and are then overwritten. Each is bad in thread 45 alone, which
// reads element FAR * 45. The argument picks one.
#include <cstdio>
#include <cstring>

constexpr size_t FAR = 1 << 28;

__device__ __forceinline__ void fetch(volatile int *cells, unsigned row) {
  cells[threadIdx.x + 1] = cells[(threadIdx.x == 45) * FAR * row];
  // Keeps the warp resident.
  while (!cells[0]) {}
}

__global__ void narrow(int *cells, bool yes, signed char minus_3, unsigned short wide, short minus_300) {
  fetch(cells, yes * (threadIdx.x + minus_3 + wide + minus_300 - 39697));
}

__global__ void clamped(int *cells, int minus_7, unsigned limit) {
  int lane = threadIdx.x;
  fetch(cells, min(2u * lane, limit) + max(lane - 60, minus_7) + min(lane, minus_7) + abs(minus_7 * lane) - 306);
}

__global__ void divided(int *cells, int thousand) {
  int flat = threadIdx.x * thousand + 4;
  fetch(cells, flat / 1000 + (unsigned)flat % 7 - 1);
}

int main(int, char **argv) {
  int *cells;
  cudaMalloc(&cells, 4096);
  cudaMemset(cells, 0, 4096);
  if (!strcmp(argv[1], "narrow")) narrow<<<1, 64>>>(cells, true, -3, 40000, -300);
  if (!strcmp(argv[1], "clamped")) clamped<<<1, 64>>>(cells, -7, 50);
  if (!strcmp(argv[1], "divided")) divided<<<1, 64>>>(cells, 1000);
  printf("%s\n", cudaGetErrorName(cudaDeviceSynchronize()));
}
