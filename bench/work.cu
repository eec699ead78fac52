// Kernels to step through, built with -g -G:  work churn|inlined|timed|launches BLOCKS TURNS
#include <chrono>
#include <cstdio>
#include <cstring>

__device__ int mix(int a, int b) {
  int c = a * 3 + b;
  return c ^ (c >> 2);
}

__global__ void churn(int *out, int rounds) {
  __shared__ int tile[256];
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  tile[threadIdx.x] = i;
  int sum = 0;
  for (int r = 0; r < rounds; r++) {
    sum += tile[threadIdx.x];
    sum = mix(sum, r);
    sum += 1;
  }
  out[i] = sum;
}

__device__ __forceinline__ int triangle(int turns) {
  int total = 0;
  for (int turn = 1; turn <= turns; turn++) {
    total += turn;
  }
  return total;
}

__global__ void inlined(int *out, int turns) {
  int before = threadIdx.x;
  int after = before + triangle(turns);
  out[threadIdx.x] = after;
}

__global__ void tick(int *out, int launch) {
  out[threadIdx.x] = launch;
}

int main(int, char **argv) {
  int *out, blocks = atoi(argv[2]), turns = atoi(argv[3]);
  cudaMalloc(&out, 128 << 20);
  if (!strcmp(argv[1], "churn")) churn<<<blocks, 256>>>(out, turns);
  if (!strcmp(argv[1], "inlined")) inlined<<<blocks, 256>>>(out, turns);
  if (!strcmp(argv[1], "launches"))
    for (int launch = 1; launch <= turns; launch++) tick<<<blocks, 32>>>(out, launch);
  if (!strcmp(argv[1], "timed")) {
    churn<<<1, 1>>>(out, 0), cudaDeviceSynchronize();
    auto start = std::chrono::steady_clock::now();
    churn<<<blocks, 256>>>(out, turns), cudaDeviceSynchronize();
    printf("PHASE kernel %f\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  printf("result %s\n", cudaGetErrorName(cudaDeviceSynchronize()));
}
