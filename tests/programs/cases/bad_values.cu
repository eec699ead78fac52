// Asserts that fail for one element, in the kernel that the argument names.
#include "common.h"
#include <cassert>
#include <cstring>
struct Table {
  float *cells;
  int rows, columns;
  const long long *ids;
};
__global__ void lookup(const long long *ids, float *out, long long rows) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  long long id = ids[i];
  assert(id >= 0 && id < rows);
  out[i] = id;
}
__global__ void strided(Table table, int count) {
  for (int i = threadIdx.x; i < count * table.columns; i += blockDim.x) {
    long long id = table.ids[i / table.columns];
    assert(id >= -table.rows && id < table.rows);
    table.cells[i] = id;
  }
}
__global__ void negative(const int *labels, int *out) {
  int label = labels[threadIdx.x];
  assert(label >= 0);
  assert(label < 10);
  out[threadIdx.x] = label;
}
// The element is gone by the time of the assert.
__global__ void overwritten(volatile int *labels, int limit) {
  int label = labels[threadIdx.x];
  labels[threadIdx.x] = 5000;
  assert(label < limit);
}
__global__ void probability(const float *chances, float *out) {
  float chance = chances[threadIdx.x];
  assert(chance >= 0 && chance <= 1);
  out[threadIdx.x] = chance;
}
int main(int, char **arguments) {
  auto is = [&](const char *name) { return !strcmp(arguments[1], name); };
  long long *ids = zeros<long long>(256);
  int *labels = zeros<int>(64);
  float *out = zeros<float>(1024);
  put(ids + 103, 31337LL);
  put(labels + 43, is("negative") ? -7 : 1234);
  put(out + 21, 1.5f);
  if (is("lookup")) lookup<<<4, 64>>>(ids, out, 1000);
  if (is("strided")) strided<<<1, 64>>>({out, 1000, 3, ids}, 256);
  if (is("negative")) negative<<<1, 64>>>(labels, labels);
  if (is("overwritten")) overwritten<<<1, 64>>>(labels, 1000);
  if (is("probability")) probability<<<1, 64>>>(out, out + 64);
  return finish();
}
