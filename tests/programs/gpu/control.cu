// Never run. It makes the compiler emit every kind of control instruction, for scripts/list-instructions.
#include <cooperative_groups.h>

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
