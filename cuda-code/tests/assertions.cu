// Kernels with one assertion each. They all have the same parameters.
#include <cassert>
#define KERNEL(name, Type) extern "C" __global__ void name(Type *cells, long long limit, long long divisor)

KERNEL(range, long long) { assert(cells[threadIdx.x] >= 0 && cells[threadIdx.x] < limit); }
KERNEL(constant, int) { assert(cells[threadIdx.x] < 10); }
KERNEL(narrow, signed char) { assert(cells[threadIdx.x] >= limit); }
KERNEL(real, float) { assert(cells[threadIdx.x] >= 0 && cells[threadIdx.x] <= 1); }
KERNEL(divided, long long) { assert(cells[threadIdx.x / (unsigned)divisor] < limit); }
KERNEL(divided_long, long long) { assert(cells[(((long long)threadIdx.x << 33) + 5) / divisor] < limit); }
KERNEL(wrapped, long long) {
  long long id = cells[threadIdx.x];
  id += id < 0 ? limit : 0;
  assert(id >= 0 && id < limit);
}
KERNEL(label, long long) {
  long long label = cells[threadIdx.x];
  if (label == divisor) return;
  assert(!((unsigned)((unsigned long long)label >> 63) | (label >= limit)));
}
KERNEL(looped, long long) {
#pragma unroll 1
  for (int at = 0; at < divisor; at++) assert(cells[at] == -100 || cells[at] < limit);
}

// In these no single element is to blame.
KERNEL(two_elements, long long) { assert(cells[threadIdx.x] < cells[0]); }
KERNEL(neighbours, int2) {
  int2 pair = cells[threadIdx.x];
  assert((long long)pair.x + pair.y < limit);
}
KERNEL(enabled, long long) { assert(!((cells[threadIdx.x] > 0) & (threadIdx.x >= divisor))); }
KERNEL(overwritten, volatile long long) {
  long long id = cells[threadIdx.x];
  cells[threadIdx.x] = 5000;
  assert(id < limit);
}
KERNEL(shifted, volatile long long) {
  long long id = cells[threadIdx.x];
  cells[threadIdx.x + 1] = 5000;
  assert(id < limit);
}
