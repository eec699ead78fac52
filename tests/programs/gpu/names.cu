// nvcc -arch=sm_90. Kernels with the kinds of name that frameworks have. The argument picks the one that runs.
#include <array>
#include <cstdlib>

namespace at::native {
template <int Width, typename Index> __global__ void vectorized_gather_kernel(int *out) { *out = Width; }

namespace {
template <typename Value, unsigned long Size, bool IsSigned> __global__ void index_select(int *out) { *out = Size; }
__global__ void hidden(int *out) { *out = 3; }
}

template <typename Value> struct AnUnusuallyLongNameForAFunctorThatAddsTwoValues {};
template <int Width, typename Functor, typename Pointers> __global__ void elementwise_kernel(int *out) { *out = Width; }
}

template <typename Body> __global__ void each(Body body, int *out) { *out = body(1); }
static __global__ void file_local(int *out) { *out = 7; }

int main(int, char **argv) {
  using namespace at::native;
  using Functor = AnUnusuallyLongNameForAFunctorThatAddsTwoValues<float>;
  int *out;
  cudaMalloc(&out, sizeof *out);
  switch (atoi(argv[1])) {
    case 0: vectorized_gather_kernel<16, long><<<1, 1>>>(out); break;
    case 1: vectorized_gather_kernel<8, unsigned><<<1, 1>>>(out); break;
    case 2: index_select<const char *, 2, true><<<1, 1>>>(out); break;
    case 3: hidden<<<1, 1>>>(out); break;
    case 4: elementwise_kernel<4, Functor, std::array<char *, 3>><<<1, 1>>>(out); break;
    case 5: each<<<1, 1>>>([] __device__(int x) { return x + 4; }, out); break;
    case 6: file_local<<<1, 1>>>(out); break;
  }
  return cudaDeviceSynchronize();
}
