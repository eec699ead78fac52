// A kernel for sm_90a whose warps use more registers than its launch gives each thread. It is only compiled, never run.
extern "C" __global__ __launch_bounds__(384, 1) void many(volatile float *p) {
  extern __shared__ volatile float tile[];
  if (threadIdx.x < 128) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
    return;
  }
  asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
  float values[200];
#pragma unroll
  for (int i = 0; i < 200; i++) values[i] = p[threadIdx.x + 384 * i];
#pragma unroll
  for (int i = 0; i < 200; i++) tile[threadIdx.x + i] = values[i] * p[i];
}
