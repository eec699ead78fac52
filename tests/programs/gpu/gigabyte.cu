// nvcc -g -G -arch=sm_90. Fills 1 GiB with floats that count from 0 to 1023 again and again, and with one NaN.
__global__ void fill(float *cells) {
  int at = blockIdx.x * blockDim.x + threadIdx.x;
  cells[at] = at == 200000000 ? __int_as_float(0x7fc00000) : at % 1024;
}

__global__ void finished(float *cells, int count) {
  cells[0] = count;
}

int main() {
  const int count = 1 << 28;
  float *cells;
  cudaMalloc(&cells, count * sizeof(float));
  fill<<<count / 256, 256>>>(cells);
  finished<<<1, 1>>>(cells, count);
  return cudaDeviceSynchronize();
}
