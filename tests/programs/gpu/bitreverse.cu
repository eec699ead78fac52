// The walkthrough's program: nvcc -g -G -arch=native bitreverse.cu -o bitreverse
// It prints the first COUNT (default 12) of the numbers 0 to 255, each with its 8 bits reversed.
#include <cstdio>
#include <cstdlib>

#define N 256

__constant__ unsigned masks[3] = {0xf0, 0xcc, 0xaa};
__device__ int launches = 1;

__device__ unsigned swap_bits(unsigned value, unsigned mask, int shift) {
  unsigned high = (value & mask) >> shift;
  unsigned low = (value << shift) & mask;
  return high | low;
}

__global__ void bitreverse(unsigned *data, int count) {
  __shared__ unsigned array[N];
  int index = threadIdx.x;
  array[index] = data[index];
  __syncthreads();
  unsigned value = array[index];
  value = swap_bits(value, masks[0], 4);
  value = swap_bits(value, masks[1], 2);
  value = swap_bits(value, masks[2], 1);
  array[index] = value;
  __syncthreads();
  unsigned *mine = &array[index];
  if (index < count) data[index] = *mine * launches;
}

int main(int argc, char **argv) {
  int shown = argc > 1 ? atoi(argv[1]) : 12;
  unsigned numbers[N], *data;
  for (int i = 0; i < N; i++) numbers[i] = i;
  cudaMalloc(&data, sizeof numbers);
  cudaMemcpy(data, numbers, sizeof numbers, cudaMemcpyHostToDevice);
  bitreverse<<<1, N>>>(data, N);
  cudaError_t status = cudaDeviceSynchronize();
  cudaMemcpy(numbers, data, sizeof numbers, cudaMemcpyDeviceToHost);
  if (status != cudaSuccess) {
    fprintf(stderr, "bitreverse: %s\n", cudaGetErrorString(status));
    return 1;
  }
  printf("reversed:");
  for (int i = 0; i < shown && i < N; i++) printf(" %u", numbers[i]);
  printf("\n");
  return 0;
}
