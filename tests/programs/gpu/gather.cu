// nvcc -g -G -arch=sm_90. Divergence, recursion, a barrier and local memory; then thread 37 loads from a bad index.
__device__ int depth_of(int n) {
  if (n == 0) return 0;
  return 1 + depth_of(n / 2);
}

__global__ void gather(int *out, const int *cells, long long scale) {
  __shared__ int partners[64];
  int id = threadIdx.x;
  int notes[2] = {id, 0};
  long long at = id;
  if (id % 2 == 0) {
    notes[1] = depth_of(id % 8);
  } else {
    notes[1] = -id;
  }
  partners[63 - id] = notes[1];
  __syncthreads();
  int partner = partners[id];
  if (partner == 2 && id == 37) at *= scale;
  int doubled = partner * 2;
  out[id] = cells[at] + doubled + notes[0];
}

int main() {
  int *cells;
  cudaMalloc(&cells, 1024);
  cudaMemset(cells, 0, 1024);
  gather<<<1, 64>>>(cells + 64, cells, 1ll << 32);
  return cudaDeviceSynchronize();
}
