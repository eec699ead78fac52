// Small kernels that tests/checks runs, with and without checks, on a model of the processor.
#define KERNEL extern "C" __global__ void

KERNEL shift(int *out, const int *in, int by, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) out[i] = in[i + by] + 1;
}

KERNEL window(int *out, const int *in) {
  const int *own = in + threadIdx.x;
  out[threadIdx.x] = own[-1] + own[0] + own[1] + own[2];
}

KERNEL either(int *even, int *odd, int index) { (threadIdx.x % 2 ? odd : even)[index] = 5; }

KERNEL indirect(int **rows, int index) { rows[threadIdx.x % 2][index] = 7; }

KERNEL staged(int *out, int by) {
  __shared__ int cells[100];
  cells[threadIdx.x] = threadIdx.x;
  __syncthreads();
  out[threadIdx.x] = cells[threadIdx.x + by];
}

KERNEL stacked(int *out, int index) {
  volatile int cells[10];
  for (int i = 0; i < out[0] + 10; i++) cells[i] = i;
  out[1 + threadIdx.x] = cells[index];
}

// All its registers and predicates are live at each load, so the checks have to borrow theirs.
extern "C" __global__ __maxnreg__(32) void crowded(int *out, const int *in, int count) {
  int sums[21], i = threadIdx.x;
#pragma unroll
  for (int k = 0; k < 21; k++) sums[k] = in[k];
#pragma unroll 1
  for (int turn = 0; turn < count; turn++) {
    int value = in[turn + i];
#pragma unroll
    for (int k = 0; k < 21; k++)
      if (i >> (k % 6) & 1) sums[k] = sums[k] * 3 + value;
  }
  for (int k = 0; k < 21; k++) out[32 * k + i] = sums[k];
}

// The same holds at this store.
extern "C" __global__ __maxnreg__(32) void crowded_store(volatile int *out, const int *in, int count) {
  int sums[23], i = threadIdx.x;
#pragma unroll
  for (int k = 0; k < 23; k++) sums[k] = in[k];
#pragma unroll 1
  for (int turn = 0; turn < count; turn++) {
    out[i] = turn;
#pragma unroll
    for (int k = 0; k < 23; k++)
      if (i >> (k % 6) & 1) sums[k] = sums[k] * 3 + turn;
  }
  for (int k = 0; k < 23; k++) out[32 * k + i] = sums[k];
}

KERNEL product(float *out, const float *in, float factor, float addend) {
  out[threadIdx.x] = __fadd_rn(__fmul_rn(in[threadIdx.x], factor), addend);
}

KERNEL discarded(float *out, const float *in, float factor) {
  float large = in[threadIdx.x] * factor;
  out[threadIdx.x] = large < 1e30f ? large : 0.0f;
}

KERNEL handed_on(float *out, const float *in, float factor) {
  __shared__ float cells[64];
  cells[threadIdx.x] = in[threadIdx.x] * factor;
  __syncthreads();
  out[threadIdx.x] = cells[63 - threadIdx.x];
}

KERNEL reverse(int *out, int waits) {
  __shared__ int cells[64];
  cells[threadIdx.x] = threadIdx.x;
  if (waits) __syncthreads();
  out[threadIdx.x] = cells[63 - threadIdx.x];
}

KERNEL flag(int *out, int step) {
  __shared__ int cell;
  cell = 1 + step * threadIdx.x;
  __syncthreads();
  out[threadIdx.x] = cell;
}

KERNEL bytes(int *out, int spread) {
  __shared__ volatile char cells[64];
  cells[threadIdx.x % 32 * 2 + threadIdx.x / 32 * spread] = threadIdx.x;
  __syncthreads();
  out[threadIdx.x] = cells[threadIdx.x];
}

KERNEL produced(int *out, int arrives_first) {
  __shared__ volatile int cells[32];
  if (threadIdx.x >= 32) {
    if (arrives_first) asm volatile("bar.arrive 1, 64;");
    cells[threadIdx.x - 32] = 3;
    if (!arrives_first) asm volatile("bar.arrive 1, 64;");
  } else {
    asm volatile("bar.sync 1, 64;");
    out[threadIdx.x] = cells[threadIdx.x];
  }
}
