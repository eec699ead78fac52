// nvcc -g -G -arch=sm_90. C++ as kernels use it. Thread (1,2,1) of block (1,0,1) traps at the bottom of a recursion,
// under a lambda, an inlined call, a method and a template, while the other lanes of its warp are elsewhere.
#include <cstdio>

namespace physics {
enum class Phase : unsigned char { Solid, Liquid = 5, Gas };
enum Axis { AxisX = -1, AxisY = 7 };
__device__ double gravity = 9.75;
namespace limits {
__constant__ long long ceiling = 1ll << 40;
}
struct Particle {
  float mass;
  double charge;
  short id;
  Phase phase;
  __device__ double weigh(int times) const;
};
}  // namespace physics

struct Pair { int first, second; };
struct Base { int tag; };
struct Derived : Base { unsigned low : 3, high : 9; };
union Bits { float real; unsigned raw; };
__managed__ int counter = 41;

__device__ int descend(int depth, long long sum, bool culprit) {
  int mine = depth * 10;
  if (depth == 0) {
    if (culprit) __trap();
    return (int)sum;
  }
  int below = descend(depth - 1, sum + (1ll << 33), culprit);
  return below + mine + (int)(sum >> 33) + culprit;
}

template <typename Call> __device__ int apply(Call call, Pair pair) {
  int result = call(pair.first);
  return result + pair.second;
}

__device__ __forceinline__ int relay(int hops, bool culprit) {
  int doubled = hops * 2;
  auto closure = [=](int start) {
    int local = start + doubled;
    return descend(start, 5, culprit) + local;
  };
  return apply(closure, Pair{hops, 44}) + doubled;
}

__device__ double physics::Particle::weigh(int times) const {
  double weight = mass * gravity * times;
  bool culprit = threadIdx.x == 1 && threadIdx.y == 2 && threadIdx.z == 1 && blockIdx.x == 1 && blockIdx.z == 1;
  return relay(times, culprit) + weight;
}

template <typename T, int Scale>
__global__ void survey(T *out, physics::Particle particle, physics::Axis axis, char letter) {
  extern __shared__ int scratch[];
  int flat = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  long long wide = (7ll << 32) + flat;
  double precise = flat + 0.125;
  signed char tiny = -flat;
  unsigned short medium = 1000 + flat;
  bool odd = flat & 1;
  int table[2][3] = {{1, 2, 3}, {4, 5, flat}};
  int *into_local = &table[1][0];
  int *into_shared = scratch + 2;
  T *into_global = out + flat;
  int &alias = table[0][1];
  Derived derived;
  derived.tag = 3, derived.low = 5, derived.high = 300;
  Bits bits;
  bits.real = 1.0f;
  float3 vector = make_float3(0.5f, 1.5f, flat);
  scratch[flat] = flat * Scale;
  *into_global = flat + counter;
  __syncthreads();
  double weight = 0;
  if (odd) {
    weight = particle.weigh(3);
  } else {
    weight = -1;
  }
  __syncthreads();
  *into_global = weight + wide + precise + tiny + medium + odd + *into_local + *into_shared + alias + derived.high +
                 bits.raw + vector.z + axis + letter + physics::limits::ceiling;
}

int main() {
  double *out;
  cudaMalloc(&out, 64 * sizeof(double));
  cudaDeviceSetLimit(cudaLimitStackSize, 2048);
  physics::Particle particle{2.0f, -1.5, 77, physics::Phase::Liquid};
  survey<double, 3><<<dim3(2, 1, 2), dim3(4, 3, 4), 48 * sizeof(int)>>>(out, particle, physics::AxisY, 'q');
  return cudaDeviceSynchronize();
}
