// One fault of each of several kinds, chosen by name. Build with -rdc=true, which a launch from the device needs.
#include "common.h"
#include <cooperative_groups.h>
#include <cstring>
struct Node { long key; float value; };
__global__ void follow(const Node *const *nodes, float *out) {
  out[threadIdx.x] = nodes[threadIdx.x]->value * (long)nodes[threadIdx.x];  // BAD null
}
__global__ void gather(float *out, const int *ids, const float *table) {
  float v = table[ids[threadIdx.x]];  // BAD gather
  out[threadIdx.x] = v * v + ids[threadIdx.x];
}
__global__ void __cluster_dims__(2) neighbour(int *out, int rank) {
  __shared__ int mine;
  auto cluster = cooperative_groups::this_cluster();
  mine = 1;
  cluster.sync();
  out[threadIdx.x] = *cluster.map_shared_rank(&mine, threadIdx.x == 40 ? rank : 0);  // BAD cluster
  cluster.sync();
}
__global__ void tally(const int *ids, int *out) {
  int counts[4] = {};
  counts[ids[threadIdx.x]] += 1;  // BAD local
  out[threadIdx.x] = counts[ids[0]];
}
__global__ void bins(const int *ids, int *out) {
  __shared__ int counts[64];
  counts[threadIdx.x] = 1;
  __syncthreads();
  out[threadIdx.x] = counts[ids[threadIdx.x]];  // BAD shared
}
__global__ void parent(float *out, const int *ids, const float *table) {
  gather<<<2, 64>>>(out, ids, table);
  for (long long start = clock64(); clock64() - start < 2000000000;);
}
int main(int, char **argv) {
  auto wants = [&](const char *name) { return !strcmp(argv[1], name); };
  float *out = zeros<float>(64), *table = zeros<float>(64);
  int *ids = zeros<int>(64);
  if (wants("null")) {
    const Node **nodes = zeros<const Node *>(64), *node = zeros<Node>(1);
    for (int i = 0; i < 64; i++) put(nodes + i, i == 45 ? nullptr : node);
    follow<<<1, 64>>>(nodes, out);
  }
  if (wants("host")) gather<<<1, 32>>>(out, ids, (float *)calloc(64, 4));
  if (wants("cluster")) neighbour<<<2, 64>>>(ids, 5);
  if (wants("pinned")) cudaMallocHost(&table, 256);
  put(ids + 45, 400000000);
  if (wants("pinned")) gather<<<1, 64>>>(out, ids, table);
  if (wants("local")) tally<<<1, 64>>>(ids, (int *)out);
  if (wants("shared")) bins<<<1, 64>>>(ids, (int *)out);
  if (wants("child")) parent<<<1, 1>>>(out, ids, table);
  return finish();
}
