// Never run. It makes the compiler emit every kind of control and memory instruction, for scripts/list-instructions.
#include <cooperative_groups.h>
#include <cuda_pipeline.h>

#include <cstdio>

__device__ __noinline__ int triple(int x) { return 3 * x + 1; }
__device__ __noinline__ int halve(int x) { return x / 2; }

__global__ void control(int *p, int n) {
  int (*chosen)(int) = n ? triple : halve;
  int x = chosen(p[0]);
  switch (p[1]) {
    case 0: x += p[7]; break;
    case 1: x *= p[9]; break;
    case 2: x -= p[11]; break;
    case 3: x ^= p[13]; break;
    case 4: x /= p[15]; break;
    case 5: x |= p[17]; break;
    case 6: x &= p[19]; break;
  }
  __syncwarp(n);
  x += __syncthreads_count(x);
  __nanosleep(10);
  if (x == 9) __trap();
#if __CUDA_ARCH__ >= 900
  cooperative_groups::this_cluster().sync();
#endif
  while (atomicAdd(p, 1) < n) {}
  printf("%d", x);
  p[3] = __shfl_sync(n, x, 1);
}

// And every way of addressing memory.
template <typename T> __device__ __noinline__ void copy(T *to, const T *from, int n) { to[n + 3] = from[n - 5]; }

__global__ void memory(char *bytes, int4 *quads, double *reals, int *p, int n) {
  __shared__ int4 tile[64];
  __shared__ short shorts[64];
  int own[40];
  for (int i = 0; i < 40; i++) own[i] = p[i * n];
  tile[threadIdx.x] = quads[threadIdx.x + 7], shorts[n] = bytes[threadIdx.x], tile[n + 1].y = own[n];
  __pipeline_memcpy_async(tile + n + 2, quads + threadIdx.x + 5, 16), __pipeline_memcpy_async(tile + 9, p + n - 3, 4);
  __syncthreads();
  quads[n - 9] = tile[n + threadIdx.x], bytes[n] = shorts[threadIdx.x + 2] + tile[n].x + tile[3].z;
  copy(n ? (double *)tile : reals, n > 5 ? (double *)own : reals, n), copy(n ? shorts : (short *)p, shorts, n);
  atomicAdd(reals + n, 1.0), atomicAdd((float *)p + 4, 1.0f), atomicMax(p + threadIdx.x, n);
  p[1] = atomicCAS(p + n, 1, 2) + atomicCAS(&tile[n].w, 1, n) + atomicOr(&tile[threadIdx.x].x, 4) + __ldg(p + n + 2);
  p[2] = atomicExch((unsigned long long *)reals + 1, n) + atomicAdd(n ? p : &tile[0].x, 2) + atomicAdd((float *)p + n, 2);
}
