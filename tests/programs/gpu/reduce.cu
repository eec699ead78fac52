// nvcc -g -G -arch=sm_90. A tree reduction with shuffles, over a partial last warp. Thread 70 traps half-way down.
__device__ long long fold(long long value, unsigned members) {
  for (int distance = 16; distance > 0; distance /= 2) {
    long long other = __shfl_down_sync(members, value, distance);
    bool is_inside = members >> (threadIdx.x % 32 + distance) & 1 && threadIdx.x % 32 + distance < 32;
    if (distance == 4 && threadIdx.x == 70) __trap();
    value += is_inside ? other : 0;
  }
  return value;
}

__global__ void reduce(const unsigned char *input, unsigned long long *total, size_t count) {
  long long own = 0;
  for (size_t at = threadIdx.x; at < count; at += blockDim.x) own += input[at] * (at + 1) << 24;
  unsigned members = threadIdx.x < 64 ? ~0u : 0xffff;
  long long sum = fold(own, members);
  __syncthreads();
  if (threadIdx.x % 32 == 0) atomicAdd(total, sum + own * 0);
}

int main() {
  unsigned char *input;
  cudaMalloc(&input, 512);
  cudaMemset(input, 2, 512);
  reduce<<<1, 80>>>(input, (unsigned long long *)(input + 256), 200);
  return cudaDeviceSynchronize();
}
