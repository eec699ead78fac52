// A kernel with dynamic shared memory. It is only compiled, never run.
extern "C" __global__ void reverse(float *p) {
  extern __shared__ float tile[];
  tile[threadIdx.x] = p[threadIdx.x];
  __syncthreads();
  p[threadIdx.x] = tile[31 - threadIdx.x];
}
