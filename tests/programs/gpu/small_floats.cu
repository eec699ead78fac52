// nvcc -G -arch=sm_90. The small floats of CUDA, and types that are named and laid out as PyTorch's and CUTLASS's.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

namespace c10 {
struct alignas(2) Half { unsigned short x; };
struct alignas(2) BFloat16 {
  unsigned short x;
  __device__ operator float() const { return __uint_as_float(x << 16); }
};
struct Float8_e4m3fn { unsigned char x; };
struct Float8_e5m2fnuz { unsigned char x; };
}

namespace cutlass {
struct alignas(2) half_t { unsigned short storage; };
struct alignas(2) bfloat16_t { unsigned short storage; };
template <int Encoding> struct float8_base { unsigned char storage; };
struct float_e5m2_t : float8_base<1> {};
}

// This has the name and the size of a small float, and is none.
namespace game {
struct Half { char home, away; };
}

struct Mixed {
  c10::Half torch_half;
  c10::BFloat16 torch_brain;
  c10::Float8_e4m3fn torch_e4m3;
  c10::Float8_e5m2fnuz torch_fnuz;
  cutlass::half_t cutlass_half;
  cutlass::bfloat16_t cutlass_brain;
  cutlass::float_e5m2_t cutlass_e5m2;
  game::Half score;
};
// The floats of two bytes are 100, and those of one are 96.
Mixed mixed = {{0x5640}, {0x42c8}, {0x6c}, {0x5a}, {0x5640}, {0x42c8}, {{0x56}}, {2, 1}};

__device__ __noinline__ __half make_half(float value) { return __float2half(value); }
__device__ __noinline__ __nv_bfloat16 make_brain(float value) { return __float2bfloat16(value); }
__device__ __noinline__ __nv_fp8_e4m3 make_narrow(float value) { return __nv_fp8_e4m3(value); }

__global__ void convert(float *out, Mixed all) {
  float ratio = (threadIdx.x - 45.0f) / (threadIdx.x - 45.0f);
  __half half = make_half(100);
  __nv_bfloat16 brain = make_brain(-2.5f);
  __nv_fp8_e4m3 narrow = make_narrow(96);
  out[threadIdx.x] = float(half) + float(brain) + float(narrow) + all.torch_brain + ratio;
}

int main() {
  float *out;
  cudaMalloc(&out, 64 * sizeof(float));
  convert<<<1, 64>>>(out, mixed);
  return cudaDeviceSynchronize();
}
