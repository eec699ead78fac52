// Kernels that use each kind of atomic, copy and wait. They are only compiled, never run.
typedef unsigned long long u64;
#define RUN(...) asm volatile(__VA_ARGS__)

template <class T> __device__ __forceinline__ void integers(T *p) {
  p[64] = atomicAdd(p + 1, p[2]) + atomicMin(p + 3, p[4]) + atomicCAS(p + 5, p[6], p[7]) + atomicExch(p + 8, p[9]);
  atomicMax(p + 10, p[11]);
}

__device__ __forceinline__ void atomics(char *p) {
  integers((int *)p);
  integers((u64 *)(p + 1024));
  long long *l = (long long *)(p + 2048);
  l[0] = atomicMin(l + 1, l[2]);
  atomicMax(l + 3, l[4]);
  float *f = (float *)(p + 3072);
  double *d = (double *)(p + 3200);
  f[0] = atomicAdd(f + 1, f[2]), d[0] = atomicAdd(d + 1, d[2]);
  atomicAdd(f + 3, f[4]), atomicAdd(d + 3, d[4]);
  unsigned *h = (unsigned *)(p + 3400);
  RUN("atom.add.noftz.f16x2 %0, [%1], %0;" : "+r"(h[0]) : "l"(h + 1));
#if __CUDA_ARCH__ >= 900
  RUN("atom.add.noftz.bf16x2 %0, [%1], %0;" : "+r"(h[2]) : "l"(h + 3));
  RUN("{.reg .b128 v; mov.b128 v, {%0, %0}; atom.exch.b128 v, [%1], v; atom.cas.b128 v, [%1+16], v, v; mov.b128 {%0, _}, v;}"
      : "+l"(l[8]) : "l"(l + 10));
#endif
}

__global__ void in_global(char *p) { atomics(p + 4096 * threadIdx.x); }
__global__ void in_uniform(char *p) { atomics(p); }
__global__ void in_generic(char **p) {
  __shared__ char tile[4096];
  atomics(p[0] ? p[threadIdx.x] : tile);
}
__global__ void in_shared(int *p) {
  extern __shared__ char dynamic[];
  atomics(dynamic + p[threadIdx.x]);
}

__global__ void vectors(float *p) {
  p += 64 * threadIdx.x;
  float a = p[0], b = p[1], c = p[2], d = p[3];
#if __CUDA_ARCH__ >= 900
  unsigned h = p[4];
  RUN("atom.global.add.v2.f32 {%0, %1}, [%2], {%0, %1};" : "+f"(a), "+f"(b) : "l"(p + 8));
  RUN("atom.global.add.v4.f32 {%0, %1, %2, %3}, [%4], {%0, %1, %2, %3};" : "+f"(a), "+f"(b), "+f"(c), "+f"(d) : "l"(p + 12));
  RUN("red.global.add.v4.f32 [%1], {%0, %0, %0, %0};" ::"f"(a), "l"(p + 16));
  RUN("red.global.add.noftz.v2.f16x2 [%1], {%0, %0};" ::"r"(h), "l"(p + 20));
  RUN("red.global.add.noftz.v4.f16x2 [%1], {%0, %0, %0, %0};" ::"r"(h), "l"(p + 24));
  RUN("red.global.add.noftz.v2.bf16x2 [%1], {%0, %0};" ::"r"(h), "l"(p + 28));
  RUN("red.global.add.noftz.v4.bf16x2 [%1], {%0, %0, %0, %0};" ::"r"(h), "l"(p + 32));
#endif
#if __CUDA_ARCH__ >= 1000
  u64 w, x, y, z;
  RUN("ld.global.v4.b64 {%0, %1, %2, %3}, [%4];" : "=l"(w), "=l"(x), "=l"(y), "=l"(z) : "l"(p + 40));
  RUN("st.global.v4.b64 [%4], {%0, %1, %2, %3};" ::"l"(w), "l"(x), "l"(y), "l"(z), "l"(p - 48));
#endif
  p[0] = a + b + c + d;
}

__global__ void matrices(unsigned *p, unsigned base) {
  unsigned at = p[threadIdx.x], a, b, c, d, e, f, g;
  RUN("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1+16];" : "=r"(a) : "r"(at));
  RUN("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];" : "=r"(b), "=r"(c) : "r"(at + base));
  RUN("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4+32];" : "=r"(d), "=r"(e), "=r"(f), "=r"(g) : "r"(at));
#if __CUDA_ARCH__ >= 900
  RUN("stmatrix.sync.aligned.m8n8.x1.shared.b16 [%1+16], {%0};" ::"r"(a), "r"(at));
  RUN("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%4], {%0, %1, %2, %3};" ::"r"(d), "r"(e), "r"(f), "r"(g), "r"(at + base));
#endif
  p[threadIdx.x] = a + b + c + d + e + f + g;
}

#if __CUDA_ARCH__ >= 800
__global__ void copies(char *p, unsigned *q, unsigned base) {
  unsigned at = q[threadIdx.x];
  RUN("cp.async.ca.shared.global [%0+4], [%1+8], 4;" ::"r"(at), "l"(p + at));
  RUN("cp.async.ca.shared.global [%0], [%1+-64], 8, %2;" ::"r"(at + base), "l"(p + 4ull * at), "r"(q[0] ? 8 : 0));
  RUN("cp.async.cg.shared.global [%0+4096], [%1], 16;" ::"r"(at), "l"(p));
  RUN("cp.async.wait_all;");
}

__global__ void waits(unsigned *p, unsigned base) {
  unsigned at = p[threadIdx.x], done = 0;
  u64 state;
  RUN("mbarrier.init.shared.b64 [%0+8], %1;" ::"r"(base), "r"(p[1]));
  RUN("mbarrier.arrive.shared.b64 %0, [%1+16];" : "=l"(state) : "r"(at));
  while (!done) RUN("{.reg .pred p; mbarrier.test_wait.shared.b64 p, [%1+24], %2; selp.u32 %0, 1, 0, p;}" : "=r"(done) : "r"(at), "l"(state));
#if __CUDA_ARCH__ >= 900
  do RUN("{.reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1+32], 0; selp.u32 %0, 1, 0, p;}" : "=r"(done) : "r"(base));
  while (!done);
  RUN("barrier.cluster.arrive; barrier.cluster.wait;");
#endif
  RUN("bar.sync 3, 64; bar.arrive 4, 96; bar.sync %0, %1; bar.sync %0; bar.sync 2, %1; bar.sync %0, 128;" ::"r"(at), "r"(p[2]));
  p[0] = __syncthreads_count(p[3]);
  __syncwarp(at);
  if (p[at]) __syncwarp(0xff), p[1] = __shfl_sync(0xff, at, 1);
}
#endif

#if __CUDA_ARCH__ >= 900
__global__ void bulk(char *p, const void *map, unsigned at, unsigned barrier, int size) {
  RUN("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 1024, [%2];" ::"r"(at), "l"(p), "r"(barrier));
  RUN("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(p + 64), "r"(at), "r"(size));
  RUN("cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%0], [%0+512], 48, [%1];" ::"r"(at), "r"(barrier));
  RUN("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [%0], [%1], 256;" ::"l"(p + 128), "r"(at));
  RUN("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, 7}], [%2];" ::"r"(at), "l"(map), "r"(barrier), "r"(size));
  RUN("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%1, {5, 6, %2}], [%0];" ::"r"(at), "l"(map), "r"(size));
  RUN("cp.reduce.async.bulk.tensor.1d.global.shared::cta.add.bulk_group [%1, {9}], [%0];" ::"r"(at), "l"(map));
  RUN("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;");
}
#endif

__global__ void addresses(int *p, char *q, long long far, int near, unsigned short narrow) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  p[i] = p[far + i] + q[far - p[1] * 3ll] + q[narrow + (unsigned)i] + p[min(i, near)] + q[p[2] ? far : i] + p[(far << near) ^ i];
}
