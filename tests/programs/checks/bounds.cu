// Each case makes one bad access that raises no fault. With `fixed` after its name it stays within its memory.
#include <cstdio>
#include <cstring>

__global__ void fill(float *cells, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) cells[i] = i;  // fill
}

__global__ void difference(float *out, const float *in, int first) {
  int i = threadIdx.x;
  if (i >= first) out[i] = in[i] - in[i - 1];  // difference
}

__global__ void scatter(float *cells, long index) { cells[threadIdx.x == 9 ? index : threadIdx.x] = 1; }  // scatter

__global__ void histogram(int *bins, int width) { atomicAdd(&bins[threadIdx.x / width], 1); }  // histogram

__global__ void sum_by_four(float *out, const float4 *in, int groups) {
  if (threadIdx.x >= groups) return;
  float4 four = in[threadIdx.x];  // by four
  out[threadIdx.x] = four.x + four.y + four.z + four.w;
}

__global__ void transpose(float *out, const float *in, int rows, int columns, int stride) {
  out[threadIdx.x * rows + threadIdx.y] = in[threadIdx.y * stride + threadIdx.x];  // transpose
}

__global__ void through_table(float **rows, int column) { rows[threadIdx.x][column] = 2; }  // table

struct View { int count; float *cells; long step; };
__global__ void strided(View view) {
  for (int i = 0; i < view.count; i++) view.cells[i * view.step] += 1;  // strided
}

__device__ __noinline__ void put(float *cells, int index) { cells[index] = 3; }  // called
__global__ void calling(float *cells, int by) { put(cells, threadIdx.x + by); }

__global__ void halo(float *out, int by) {
  __shared__ float tile[100];
  tile[threadIdx.x] = threadIdx.x;
  __syncthreads();
  out[threadIdx.x] = tile[(int)threadIdx.x + by];  // halo
}

__global__ void dynamic(float *out) {
  extern __shared__ float cells[];
  cells[threadIdx.x] = threadIdx.x;  // dynamic
  __syncthreads();
  out[threadIdx.x] = cells[0];
}

__global__ void stacked(float *out, int index) {
  volatile float cells[10];
  for (int i = 0; i < 10 + (int)out[0]; i++) cells[i] = i;
  out[1] = cells[index];  // stacked
}

__global__ void copying(float *out, const float *in, int by) {
  __shared__ float tile[100];
  unsigned to = __cvta_generic_to_shared(tile + threadIdx.x);
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(to), "l"(in + threadIdx.x + by));  // copying
  asm volatile("cp.async.wait_all;");
  __syncthreads();
  out[threadIdx.x] = tile[threadIdx.x];
}

__global__ void bulk(float *out, int bytes) {
#if __CUDA_ARCH__ >= 900
  __shared__ __align__(16) float tile[128];
  tile[threadIdx.x] = 4;
  asm volatile("fence.proxy.async;");
  __syncthreads();
  if (threadIdx.x != 0) return;
  unsigned from = __cvta_generic_to_shared(tile);
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(out), "r"(from), "r"(bytes));  // bulk
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;");
#endif
}

int main(int count, char **words) {
  auto is = [&](const char *name) { return !strcmp(words[1], name) || !strcmp(words[1], "all"); };
  int bug = count < 3;
  float *first, *second, *other, **rows;
  cudaStream_t stream;
  cudaStreamCreate(&stream);
  cudaMalloc(&first, 400);   // first
  cudaMalloc(&second, 400);  // second
  cudaMemset(first, 0, 400), cudaMemset(second, 0, 400);

  if (is("past")) fill<<<2, 64>>>(first, 100 + bug);  // launch past
  if (is("before")) difference<<<1, 100>>>(first, second, 1 - bug);
  if (is("neighbour")) scatter<<<1, 32>>>(first, bug ? second + 5 - first : 9);
  if (is("atomic")) histogram<<<1, 201, 0, stream>>>((int *)first, 3 - bug);
  if (is("vector")) cudaMalloc(&other, 392 + 8 * !bug), sum_by_four<<<1, 32>>>(first, (float4 *)other, 25);
  if (is("stride")) transpose<<<1, dim3(20, 5)>>>(first, second, 5, 20, 20 + bug);
  if (is("struct")) strided<<<1, 1>>>({50 + bug, first, 2});
  if (is("called")) calling<<<1, 100>>>(first, bug);
  if (is("table")) {
    cudaMalloc(&rows, 16), cudaMemcpy(rows, &first, 8, cudaMemcpyDefault), cudaMemcpy(rows + 1, &second, 8, cudaMemcpyDefault);
    through_table<<<1, 1>>>(rows + 1, 99 + bug);
  }
  if (is("freed")) {
    cudaMalloc(&other, 400);
    if (bug) cudaFree(other);  // free
    fill<<<1, 1>>>(other, 1);
  }
  if (is("async")) cudaMallocAsync(&other, 400, stream), fill<<<1, 128, 0, stream>>>(other, 100 + bug);
  if (is("async-freed")) {
    cudaMallocAsync(&other, 400, stream);
    if (bug) cudaFreeAsync(other, stream);
    fill<<<1, 1, 0, stream>>>(other, 1);
  }
  if (is("managed")) cudaMallocManaged(&other, 400), fill<<<1, 128>>>(other, 100 + bug);
  if (is("pinned")) cudaMallocHost(&other, 400), fill<<<1, 128>>>(other, 100 + bug);
  if (is("whole-block")) cudaMalloc(&other, 512), cudaMalloc(&rows, 512), fill<<<1, 160>>>(other, 128 + bug);
  if (is("shared-past")) halo<<<1, 100>>>(first, bug);
  if (is("shared-before")) halo<<<1, 100>>>(first, -bug);
  if (is("dynamic")) dynamic<<<1, 50, 200 - 4 * bug>>>(first);
  if (is("local")) cudaMemset(first, 0, 4), stacked<<<1, 1>>>(first, bug ? -1 : 9);
  if (is("copy")) copying<<<1, 100>>>(first, second, bug);
  if (is("bulk")) bulk<<<1, 128>>>(first, 400 + 16 * bug);

  cudaGraph_t graph;
  cudaGraphExec_t instance;
  if (is("captured")) {
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    fill<<<1, 128, 0, stream>>>(second, 100 + bug);  // launch captured
    cudaStreamEndCapture(stream, &graph), cudaGraphInstantiate(&instance, graph), cudaGraphLaunch(instance, stream);
  }
  if (is("node")) {
    int cells = 100 + bug;
    void *arguments[] = {&second, &cells};
    cudaKernelNodeParams launch = {(void *)fill, 1, 128, 0, arguments};
    cudaGraphNode_t node;
    cudaGraphCreate(&graph, 0), cudaGraphAddKernelNode(&node, graph, nullptr, 0, &launch);
    cudaGraphInstantiate(&instance, graph), cudaGraphLaunch(instance, stream);
  }
  int status = cudaDeviceSynchronize();
  float last = 0;
  cudaMemcpy(&last, second + 99, 4, cudaMemcpyDefault);
  printf("status %d, last %g\n", status ? status : cudaGetLastError(), last);
}
