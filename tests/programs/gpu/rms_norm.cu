// One row of WIDTH numbers (default 1024), in one block of 128 threads. Element i is i % 4, so the mean square is 3.5.
#include <cstdio>
#include <cstdlib>
#include <vector>

__global__ void rms_norm(float *out, const float *row, int width, float epsilon) {
  __shared__ float partial[4];
  float sum = 0;
  for (int i = threadIdx.x; i < width; i += blockDim.x) {
    sum += row[i] * row[i];
  }
  for (int distance = 16; distance > 0; distance /= 2) {
    sum += __shfl_xor_sync(~0u, sum, distance);
  }
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;
  __syncthreads();
  float total = partial[0] + partial[1] + partial[2] + partial[3];
  float scale = rsqrtf(total / width + epsilon);
  for (int i = threadIdx.x; i < width; i += blockDim.x) {
    out[i] = row[i] * scale;
  }
}

int main(int argc, char **argv) {
  int width = argc > 1 ? atoi(argv[1]) : 1024;
  std::vector<float> numbers(width);
  for (int i = 0; i < width; i++) numbers[i] = i % 4;
  float *row, *out;
  cudaMalloc(&row, 4 * width);
  cudaMalloc(&out, 4 * width);
  cudaMemcpy(row, numbers.data(), 4 * width, cudaMemcpyHostToDevice);
  rms_norm<<<1, 128>>>(out, row, width, 0.5f);
  cudaError_t status = cudaMemcpy(numbers.data(), out, 4 * width, cudaMemcpyDeviceToHost);
  printf("%s: %.3f\n", cudaGetErrorName(status), numbers[3]);
}
