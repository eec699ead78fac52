// The first argument picks a fault, and the program prints the errors of its next two waits for the GPU.
// With `before` or `after` as the second, it waits for a line of input before or after the fault.
#include <cstdio>
#include <cstring>

__device__ __noinline__ int descend(int depth) { return depth ? descend(depth - 1) * 3 + descend(depth / 2) : 1; }

__global__ void fail(volatile int *cells, char kind, size_t one) {
  __shared__ int nearby;
  if (kind == 't') __trap();
  if (kind == 'o') cells[one << 36] = 1;  // BAD store
  if (kind == 'm') cells[1] = *(volatile int *)((char *)cells + one);  // BAD misaligned
  if (kind == 'i') asm volatile("bar.sync 1, %0;" ::"r"(unsigned(one)));
  if (kind == 'p') asm volatile("atom.add.u32 %0, [%1], 1;" : "=r"(nearby) : "l"(__cvta_local_to_generic(one << 4)));
  if (kind == 'k') cells[1] = descend(one * 100000);
  if (kind == 'l') cells[1] = cells[one << 36];  // BAD load
  // The driver puts code of its own in place of this, so a warp can stop where there are no symbols.
  __threadfence_system();
  cells[2] = nearby;
}

int main(int count, char **words) {
  const char *names[] = {"ttrap", "ostore", "mmisaligned", "iinstruction", "lload", "pspace", "kstack"};
  auto wait_if = [&](const char *moment) {
    if (count > 2 && !strcmp(words[2], moment)) puts("waiting"), getchar();
  };
  setlinebuf(stdout);
  int *cells;
  cudaMalloc(&cells, 4096);
  wait_if("before");
  for (const char *name : names)
    if (!strcmp(name + 1, words[1])) fail<<<1, 32>>>(cells, name[0], 1);
  printf("first %s\n", cudaGetErrorName(cudaDeviceSynchronize()));
  wait_if("after");
  cudaError_t status = cudaDeviceSynchronize();
  printf("then %s\n", cudaGetErrorName(status));
  return status != cudaSuccess;
}
