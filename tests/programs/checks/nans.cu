// Each case makes a NaN or an infinity in thread 37 and stores it. The case `harmless` has only those that are meant.
#include <cstdio>
#include <cstring>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <mma.h>

__global__ void overflow(float *out, const float *in) {
  float square = in[threadIdx.x] * in[threadIdx.x];  // square
  out[threadIdx.x] = square - __expf(-square);       // store of the square
}

__global__ void ratio(float *out, const float *in) {
  float centred = in[threadIdx.x] - 1e30f;
  out[threadIdx.x] = centred / centred;  // ratio
}

__global__ void root(float *out, const float *in) { out[threadIdx.x] = sqrtf(100 - in[threadIdx.x]); }  // root

__global__ void power(double *out, const float *in, double factor) { out[threadIdx.x] = in[threadIdx.x] * factor; }  // double

__global__ void narrow(__half *out, const float *in) { out[threadIdx.x] = __float2half(in[threadIdx.x]); }  // half

__global__ void brain(__nv_bfloat162 *out, const float *in) {
  __nv_bfloat162 pair = __floats2bfloat162_rn(1, in[threadIdx.x]);
  out[threadIdx.x] = __hmul2(pair, pair);  // bf16
}

__global__ void total(float *out, const float *in) {
  float sum = in[threadIdx.x] * 1e10f;  // scaled
  for (int step = 16; step > 0; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
  if (threadIdx.x % 32 == 0) out[threadIdx.x / 32] = sum;
}

__global__ void tensor_cores(__half *out, float value) {
  using namespace nvcuda::wmma;
  fragment<matrix_a, 16, 16, 16, __half, row_major> left;
  fragment<matrix_b, 16, 16, 16, __half, col_major> right;
  fragment<accumulator, 16, 16, 16, __half> sum;
  fill_fragment(left, value), fill_fragment(right, value), fill_fragment(sum, 0);
  mma_sync(sum, left, right, sum);  // product
  store_matrix_sync(out, sum, 16, mem_row_major);
}

__global__ void zeroed(float *out, const float *in, float factor) { out[threadIdx.x] = in[threadIdx.x] * factor; }  // zeroed

__global__ void harmless(float *out, int *labels, const float *in, float mask) {
  float value = in[threadIdx.x], square = value * value;
  out[threadIdx.x] = square < 1e30f ? __expf(value + mask) : 0;
  labels[threadIdx.x] = value > 0 ? -1 : 0x7f800000;
}

__global__ void masked(float *out, const float *in, float mask) { out[threadIdx.x] = in[threadIdx.x] + mask; }

int main(int, char **words) {
  auto is = [&](const char *name) { return !strcmp(words[1], name); };
  float values[64], *in, *out, *other;
  for (int i = 0; i < 64; i++) values[i] = i != 37 ? 2 : is("input") ? INFINITY : 1e30f;
  cudaMalloc(&in, sizeof values);  // input
  cudaMalloc(&out, 1024), cudaMalloc(&other, 1024), cudaMemcpy(in, values, sizeof values, cudaMemcpyDefault);
  if (is("overflow")) overflow<<<1, 64>>>(out, in);
  if (is("ratio")) ratio<<<1, 64>>>(out, in);
  if (is("root")) root<<<1, 64>>>(out, in);
  if (is("double")) power<<<1, 64>>>((double *)out, in, 1e300);
  if (is("half")) narrow<<<1, 64>>>((__half *)out, in);
  if (is("bf16")) brain<<<1, 64>>>((__nv_bfloat162 *)out, in);
  if (is("reduced")) total<<<1, 64>>>(out, in);
  if (is("product")) tensor_cores<<<1, 32>>>((__half *)out, 100);
  if (is("input")) zeroed<<<1, 64>>>(out, in, 0);
  if (is("harmless")) harmless<<<1, 64>>>(out, (int *)other, in, -INFINITY), masked<<<1, 64>>>(out, in, -INFINITY);
  for (int turn = 0; is("later") && turn < 4; turn++) {
    cudaMemsetAsync(in + 37, turn == 1 ? 0x7e : 0, 4);
    overflow<<<1, 64>>>(out, in);
  }
  printf("status %d\n", cudaDeviceSynchronize());
}
