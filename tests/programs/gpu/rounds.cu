// Three launches of a kernel, with a line of input between each two. Built with -G, and with -lineinfo:  rounds BLOCKS
#include <cstdio>
#include <cstdlib>

__device__ __noinline__ int twice(int value) {
  return 2 * value;  // in the function
}

__global__ void rounds(unsigned long long *total, int launch, float scale) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  long long wide = -3000000000LL * i;
  signed char small = i;
  float ratio = (i - 77) * scale / (i - 77);
  int sum = 0;
  for (int turn = 0; turn < 50; turn++) {
    sum += turn ^ i;  // in the loop
  }
  if (launch > 5) {
    sum = -1;  // never reached
  }
  atomicAdd(total, twice(sum) + (wide < 0) + (small < 0) + (ratio > 1));  // at the end
}

int main(int, char **argv) {
  int blocks = atoi(argv[1]);
  unsigned long long *total, found, expected = 0;
  for (int i = 0; i < blocks * 256; i++) {
    for (int turn = 0; turn < 50; turn++) expected += 2 * (turn ^ i);
    expected += (i > 0) + (i % 256 > 127) + (i != 77);
  }
  cudaMalloc(&total, sizeof found);
  for (int launch = 0; launch < 3; launch++) {
    cudaMemset(total, 0, sizeof found);
    rounds<<<blocks, 256>>>(total, launch, 1.5f);
    cudaError_t status = cudaMemcpy(&found, total, sizeof found, cudaMemcpyDeviceToHost);
    printf("launch %d: %s, %s\n", launch, cudaGetErrorName(status), found == expected ? "right" : "wrong"), fflush(stdout);
    if (launch < 2) getchar();
  }
}
