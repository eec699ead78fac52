// The kinds of bug that the other cases have, in other shapes. The argument picks one. Build with -rdc=true.
#include "common.h"
#include <cstring>
#include <cuda.h>
#include <vector>
struct Body { double position[3]; float mass; int kind; };
struct Scene { int count; Body *bodies; float *forces; };
struct Link { int weight; int spare[9]; Link *next; };
__global__ void weigh(float *out, Scene scene) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i == 70) out[i] = scene.bodies[2].mass * 2;  // BAD member: scene.bodies is null
}
__global__ void walk(const Link *heads, int *out, int hops) {
  const Link *link = heads + threadIdx.x;
  for (int hop = 0; hop < hops; hop++) link = link->next;  // BAD chain
  out[threadIdx.x] = link->weight;
}
__global__ void saxpy(int n, float a, const float *x, float *y) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
    y[i] = a * x[i] + y[i];  // BAD saxpy
}
__global__ void fill(double *out, double value) {
  out[blockIdx.x * blockDim.x + threadIdx.x + 3] = value;  // BAD fill
}
__global__ void transpose(float *out, const float *in, int pitch) {
  extern __shared__ float tile[];
  tile[threadIdx.y * pitch + threadIdx.x] = in[threadIdx.y * 16 + threadIdx.x];  // BAD tile
  __syncthreads();
  out[threadIdx.y * 16 + threadIdx.x] = tile[threadIdx.x];
}
__global__ void histogram(const int *values, int *out) {
  __shared__ int bins[256];
  bins[threadIdx.x] = 0;
  __syncthreads();
  atomicAdd(&bins[values[blockIdx.x * 256 + threadIdx.x]], 1);  // BAD bins
  __syncthreads();
  out[threadIdx.x] = bins[threadIdx.x];
}
__device__ __noinline__ int odd(const int *next, int at);
__device__ __noinline__ int even(const int *next, int at) {
  volatile int seen[24];
  seen[at % 24] = at;
  return at < 0 ? 0 : odd(next, next[at]) + seen[at % 24];
}
__device__ __noinline__ int odd(const int *next, int at) { return at < 0 ? 1 : 2 * even(next, next[at]) + at; }
__global__ void cycle(const int *next, int *out) { out[threadIdx.x] = even(next, blockIdx.x * 64 + threadIdx.x); }
__global__ void locked(int *lock, int *out) {
  if (threadIdx.x % 8 == 3)
    while (atomicCAS(lock, 0, 1) != 0);  // BAD lock: the lock is never free
  __syncwarp();                          // the other lanes wait here
  out[threadIdx.x] = 1;
}
__global__ void ballot(int *out, int count) {
  int votes = 0;
  if (threadIdx.x >= count)
    votes = __ballot_sync(0xffffffff, out[threadIdx.x]);  // BAD ballot
  else
    asm volatile("barrier.sync 2, 64;");  // the lanes below the count wait here
  out[threadIdx.x] = votes;
}
#define WAIT(barrier) \
  for (unsigned done = 0; !done;) asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p;}" : "=r"(done) : "r"(barrier) : "memory")
__global__ void stage(const char *in, char *out, unsigned promised, unsigned size) {
  __shared__ alignas(128) char tile[2048];
  __shared__ uint64_t full;
  unsigned to = __cvta_generic_to_shared(tile), bar = __cvta_generic_to_shared(&full);
  if (threadIdx.x == 0) asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" ::"r"(bar) : "memory");
  __syncthreads();
  if (threadIdx.x == 0) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(bar), "r"(promised) : "memory");
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to), "l"(in), "r"(size), "r"(bar) : "memory");  // BAD stage
  }
  WAIT(bar);  // BAD bytes: more were promised than are copied
  out[threadIdx.x] = tile[threadIdx.x];
}
__global__ void leavers(int *out, int count) {
  __shared__ uint64_t all;
  unsigned bar = __cvta_generic_to_shared(&all);
  if (threadIdx.x == 0) asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(bar), "r"(blockDim.x) : "memory");
  __syncthreads();
  if (threadIdx.x >= count) return;
  asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(bar) : "memory");
  WAIT(bar);  // BAD leavers
  out[threadIdx.x] = 1;
}
__global__ void flush(char *out, size_t stride) {
  __shared__ alignas(128) char tile[512];
  tile[threadIdx.x] = 1;
  asm volatile("fence.proxy.async;" ::: "memory");
  __syncthreads();
  if (threadIdx.x == 65) {
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 512;" ::"l"(out + blockIdx.x * stride), "r"(unsigned(__cvta_generic_to_shared(tile))) : "memory");  // BAD flush
    asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
  }
}
__global__ void tensor(const __grid_constant__ CUtensorMap map, float *out, unsigned skew) {
  __shared__ alignas(128) float tile[16 * 17];
  __shared__ uint64_t full;
  unsigned to = __cvta_generic_to_shared(tile) + skew, bar = __cvta_generic_to_shared(&full);
  if (threadIdx.x == 0) asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" ::"r"(bar) : "memory");
  __syncthreads();
  if (threadIdx.x == 33) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 1024;" ::"r"(bar) : "memory");
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];" ::"r"(to), "l"(&map), "r"(16), "r"(32), "r"(bar) : "memory");  // BAD tensor
  }
  WAIT(bar);
  out[threadIdx.x] = tile[threadIdx.x];
}
__global__ void leaf(int *out, size_t stride) {
  out[(blockIdx.x == 1 && threadIdx.x == 9) * stride] = 1;  // BAD leaf
}
__global__ void branch(int *out, size_t stride) { leaf<<<3, 32, 0, cudaStreamFireAndForget>>>(out, stride); }
__global__ void root(int *out, size_t stride) {
  if (threadIdx.x == 5) branch<<<1, 1>>>(out, stride);
}
__global__ void choose(volatile int *cells, const int *ids, int mode) {
  if (mode == 1) cells[1] = mode;
  if (mode == 2) __nanosleep(mode);
  if (mode == 3) atomicAdd((int *)cells, mode);
  if (mode == 7) cells[threadIdx.x == 37 ? 400000000 : threadIdx.x] = 1;  // BAD switch
  if (mode == 8) cells[2] = ids[3];
  if (mode == 9) cells[5] = clock();
  __syncthreads();
}
CUtensorMap map_of(void *matrix) {
  decltype(&cuTensorMapEncodeTiled) encode;
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void **)&encode, 12000, cudaEnableDefault);
  CUtensorMap map;
  cuuint64_t sizes[] = {64, 64}, pitch = 256;
  cuuint32_t box[] = {16, 16}, steps[] = {1, 1};
  encode(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2, matrix, sizes, &pitch, box, steps, {}, {}, {}, {});
  return map;
}
int main(int, char **argv) {
  auto wants = [&](const char *name) { return !strcmp(argv[1], name); };
  float *out = zeros<float>(4096), *in = zeros<float>(4096);
  int *ints = zeros<int>(1024);
  if (wants("member")) weigh<<<2, 64>>>(out, Scene{8, nullptr, in});
  if (wants("chain")) {
    Link *links = zeros<Link>(64);
    for (int i = 0; i < 64; i++) put(&links[i].next, i == 50 ? nullptr : links + i);
    walk<<<1, 64>>>(links, ints, 3);
  }
  if (wants("vector")) saxpy<<<1, 32>>>(1000, 2, in, std::vector<float>(1000).data());
  if (alignas(4096) double local[64]; wants("stack")) fill<<<1, 32>>>(local, 1.5);
  if (wants("tile")) transpose<<<1, dim3(16, 16), 1024>>>(out, in, 17);
  if (wants("bins")) put(ints + 256 + 99, -70000), histogram<<<2, 256>>>(ints, (int *)out);
  if (wants("cycle")) cudaMemset(ints, -1, 4096), put(ints + 64 + 21, 64 + 21), cycle<<<2, 64>>>(ints, (int *)out);
  if (wants("lock")) put(ints, 1), locked<<<1, 32>>>(ints, (int *)out);
  if (wants("ballot")) ballot<<<1, 64>>>(ints, 44);
  if (wants("bytes")) stage<<<1, 96>>>((char *)in, (char *)out, 2048, 1024);
  if (wants("skewed")) stage<<<1, 96>>>((char *)in + 4, (char *)out, 1024, 1024);
  if (wants("leavers")) leavers<<<1, 96>>>(ints, 50);
  if (wants("flush")) flush<<<2, 128>>>((char *)out, 1ull << 33);
  if (wants("tensor")) tensor<<<1, 64>>>(map_of((char *)in + (1ull << 33)), out, 0);
  if (wants("corner")) tensor<<<1, 64>>>(map_of(in), out, 16);
  if (wants("switch")) choose<<<1, 64>>>(ints, ints, 7);
  if (wants("leaf")) root<<<1, 32>>>(ints, 1ull << 31);
  return finish();
}
