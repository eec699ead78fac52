// Times kernels of four kinds:  checked saxpy|naive|tiled|reduction...
#include <chrono>
#include <cstdio>
#include <cstring>

__global__ void saxpy(float *y, const float *x, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) y[i] += 2 * x[i];
}

__global__ void naive(float *out, const float *in, int side) {
  int row = blockIdx.y * blockDim.y + threadIdx.y, column = blockIdx.x * blockDim.x + threadIdx.x;
  float sum = 0;
  for (int k = 0; k < side; k++) sum += in[row * side + k] * in[k * side + column];
  out[row * side + column] = sum;
}

__global__ void tiled(float *out, const float *in, int side) {
  __shared__ float left[16][16], right[16][16];
  int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y, column = blockIdx.x * 16 + x;
  float sum = 0;
  for (int start = 0; start < side; start += 16) {
    left[y][x] = in[row * side + start + x], right[y][x] = in[(start + y) * side + column];
    __syncthreads();
    for (int k = 0; k < 16; k++) sum += left[y][k] * right[k][x];
    __syncthreads();
  }
  out[row * side + column] = sum;
}

__global__ void reduction(float *out, const float *in) {
  __shared__ float sums[256];
  sums[threadIdx.x] = in[blockIdx.x * 256 + threadIdx.x];
  for (int step = 128; step > 0; step /= 2) {
    __syncthreads();
    if (threadIdx.x < step) sums[threadIdx.x] += sums[threadIdx.x + step];
  }
  if (threadIdx.x == 0) out[blockIdx.x] = sums[0];
}

int main(int count, char **words) {
  float *out, *in;
  cudaMalloc(&out, 1 << 30), cudaMalloc(&in, 1 << 30), cudaMemset(out, 0, 1 << 30), cudaMemset(in, 0x3c, 1 << 30);
  for (char **name = words + 1; *name; name++) {
    // The first turn loads the kernel.
    auto start = std::chrono::steady_clock::now();
    for (int turn = 0; turn < 2; turn++) {
      cudaDeviceSynchronize(), start = std::chrono::steady_clock::now();
      if (!strcmp(*name, "saxpy")) saxpy<<<1 << 20, 256>>>(out, in, 1 << 28);
      if (!strcmp(*name, "naive")) naive<<<dim3(64, 256), dim3(32, 8)>>>(out, in, 2048);
      if (!strcmp(*name, "tiled")) tiled<<<dim3(32, 32), dim3(16, 16)>>>(out, in, 512);
      if (!strcmp(*name, "reduction")) reduction<<<1 << 14, 256>>>(out, in);
    }
    if (cudaDeviceSynchronize() != cudaSuccess) return 1;
    printf("PHASE %s %.6f\n", *name, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  puts("done");
}
