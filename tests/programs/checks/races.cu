// Each case lacks one barrier. With `fixed` after its name it has that barrier.
#include <cstdio>
#include <cstring>

template <bool Fixed> __global__ void gather(float *out) {
  __shared__ float part[4];
  float sum = 0;
  for (int i = 0; i < 1 + 3 * (threadIdx.x / 32); i++) sum += out[i * 128 + threadIdx.x];
  if (threadIdx.x % 32 == 0) part[threadIdx.x / 32] = sum;  // gather writes
  if (Fixed) __syncthreads();
  if (threadIdx.x == 0) *out = part[0] + part[1] + part[2] + part[3];  // gather reads
}

template <bool Fixed> __global__ void tree(float *out) {
  __shared__ float sums[128];
  sums[threadIdx.x] = out[threadIdx.x] + threadIdx.x;
  __syncthreads();
  for (int step = blockDim.x / 2; step > 0; step /= 2) {
    if (threadIdx.x < step) sums[threadIdx.x] += sums[threadIdx.x + step];  // tree
    if (Fixed) __syncthreads(); else __syncwarp();
  }
  if (threadIdx.x == 0) *out = sums[0];
}

template <bool Fixed> __global__ void tiles(float *out, int count) {
  __shared__ float tile[128];
  float sum = 0;
#pragma unroll 1
  for (int turn = 0; turn < count; turn++) {
    tile[threadIdx.x] = out[threadIdx.x] + turn;  // tiles write
    __syncthreads();
    sum += tile[127 - threadIdx.x];  // tiles read
    if (Fixed) __syncthreads();
  }
  out[128 + threadIdx.x] = sum;
}

template <bool Fixed> __global__ void winner(float *out) {
  __shared__ int chosen;
  if (threadIdx.x % 32 == 0) chosen = Fixed ? 1 : threadIdx.x;  // winner
  __syncthreads();
  out[threadIdx.x] = chosen;
}

template <bool Fixed> __global__ void counts(float *out) {
  __shared__ int bins[128];
  bins[threadIdx.x] = 0;  // counts clear
  if (Fixed) __syncthreads();
  atomicAdd(&bins[threadIdx.x * 37 % 128 / 2], (int)out[threadIdx.x] + 1);  // counts add
  __syncthreads();
  out[threadIdx.x] = bins[threadIdx.x];
}

template <bool Fixed> __global__ void named(float *out) {
  __shared__ volatile float cells[64];
  if (threadIdx.x >= 64) {
    __nanosleep(100000);
    if (!Fixed) asm volatile("bar.arrive 1, 128;");
    cells[threadIdx.x - 64] = threadIdx.x;  // named writes
    if (Fixed) asm volatile("bar.arrive 1, 128;");
  } else {
    asm volatile("bar.sync 1, 128;");
    out[threadIdx.x] = cells[threadIdx.x];  // named reads
  }
}

template <bool Fixed> __global__ void signalled(float *out) {
  __shared__ volatile float cells[64];
  __shared__ unsigned long long barrier;
  unsigned at = __cvta_generic_to_shared(&barrier), done = 0;
  if (threadIdx.x == 0) asm volatile("mbarrier.init.shared.b64 [%0], 64;" ::"r"(at));
  __syncthreads();
  if (threadIdx.x >= 64) {
    if (!Fixed) asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(at) : "memory");
    if (!Fixed) __nanosleep(100000);
    cells[threadIdx.x - 64] = threadIdx.x;  // signalled writes
    if (Fixed) asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(at) : "memory");
  } else {
    while (!done)
      asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }" : "=r"(done) : "r"(at) : "memory");
    __nanosleep(20000);
    out[threadIdx.x] = cells[threadIdx.x];  // signalled reads
  }
}

__global__ void fenced(float *out) {
  __shared__ volatile int value, is_ready;
  if (threadIdx.x == 0) is_ready = 0;
  __syncthreads();
  if (threadIdx.x == 64) value = 7, __threadfence_block(), is_ready = 1;
  if (threadIdx.x != 0) return;
  while (!is_ready) {}
  __threadfence_block();
  *out = value;
}

int main(int count, char **words) {
  float *out;
  cudaMalloc(&out, 8192), cudaMemset(out, 0, 8192);
#define CASE(name, ...) \
  if (!strcmp(words[1], #name) || !strcmp(words[1], "all")) (count > 2 ? name<true> : name<false>)<<<1, 128>>>(__VA_ARGS__)
  CASE(gather, out);
  CASE(tree, out);
  CASE(tiles, out, 4);
  CASE(winner, out);
  CASE(counts, out);
  CASE(named, out);
  CASE(signalled, out);
  if (!strcmp(words[1], "all")) fenced<<<1, 128>>>(out);
  printf("status %d\n", cudaDeviceSynchronize());
}
