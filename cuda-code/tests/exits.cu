// Kernels that exit in each way that the rewriter must handle. They are only compiled, never run.

extern "C" __global__ void guarded(int *p, int n) {
  int i = threadIdx.x;
  if (i >= n) return;
  p[i] = 1;
  if (p[n] == 3) return;
  p[n + i] = 2;
}

// The fence ends in the same barriers as an exit needs.
extern "C" __global__ void fenced(int *p, int n) {
  for (int i = 0; i < n; i++) p[p[i]] = i;
  if (p[0]) p[1] = p[2] / n, __threadfence();
}

__device__ int total;

__device__ __noinline__ int leave(int *p) {
  if (p[threadIdx.x] < 0) asm volatile("exit;");
  return p[1] + total;
}

extern "C" __global__ void caller(int *p) { p[0] = leave(p); }

extern "C" __global__ void table(int *p, unsigned n) {
  asm volatile("{ cases: .branchtargets one, two, three; brx.idx %1, cases;"
               "one: st.u32 [%0], 1; exit; two: st.u32 [%0+4], 2; exit; three: st.u32 [%0+8], 3; }" ::"l"(p), "r"(n));
}
