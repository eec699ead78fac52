// nvcc -g, with -G or -lineinfo:  watched WAY
// Each of three launches waits for a line of input, and writes every cell but the victim. In the second, thread 170 of block
// 1900 writes that too, in the way that the argument names.
#include <cstdio>

enum { BLOCKS = 2000, THREADS = 256, VICTIM = 1001, TURNS = 100000 };

__device__ __noinline__ void put(int *cell, int value) {
  *cell = value;  // in a function
}

__global__ void update(int *cells, int launch, char way) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i != VICTIM) put(cells + i, launch);
  if (launch == 2 && way == 't' && blockIdx.x == 1900) {
    __syncthreads();
    if (threadIdx.x == 170 || threadIdx.x == 200) put(cells + VICTIM, threadIdx.x);  // twice
  }
  if (launch != 2 || i != 1900 * THREADS + 170) return;
  if (way == 'w') cells[VICTIM] = 7;                                    // as a word
  if (way == 'b') ((char *)cells)[4 * VICTIM + 3] = 7;                  // as a byte
  if (way == 'v') ((longlong2 *)cells)[VICTIM / 4] = {7ll << 32, 0};    // as a vector
  if (way == 'a') atomicAdd(cells + VICTIM, 7);                         // as an atomic
  if (way == 'f') put(cells + VICTIM, 7);                               // by a call
  if (way == 'n') put(nullptr, 7);                                      // with a fault
}

__global__ void linger(volatile int *cells) {
  for (int turn = 0; turn < TURNS; turn++)
    cells[turn == TURNS - 1 && threadIdx.x == 45 ? VICTIM : threadIdx.x] = turn;  // in the loop
}

int main(int, char **arguments) {
  int *cells, found = 0, seven = 7;
  char way = arguments[1][0];
  cudaMalloc(&cells, BLOCKS * THREADS * sizeof(int));
  cudaMemset(cells, 0, BLOCKS * THREADS * sizeof(int));
  update<<<1, 1>>>(cells, 0, way);
  cudaDeviceSynchronize();
  if (way == 'l') linger<<<1, 64>>>(cells);  // once the module has loaded
  for (int launch = 1; launch <= 3; launch++) {
    getchar();
    if (way == 'c' && launch == 2) cudaMemcpy(cells + VICTIM, &seven, sizeof seven, cudaMemcpyHostToDevice);
    update<<<BLOCKS, THREADS>>>(cells, launch, way);
    cudaError_t status = cudaMemcpy(&found, cells + VICTIM, sizeof found, cudaMemcpyDeviceToHost);
    printf("launch %d: %s, victim %d\n", launch, cudaGetErrorName(status), found), fflush(stdout);
  }
}
