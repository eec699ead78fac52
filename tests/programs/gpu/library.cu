// nvcc -g -G -shared -Xcompiler -fPIC. A library for Python to load at run time.
template <typename T> __global__ void scale(T *numbers, T factor, long long stride) {
  T scaled = threadIdx.x * factor;
  numbers[threadIdx.x * stride] = scaled;
  __syncthreads();
}

template <typename T> T last_of_scaled(T factor, long long stride) {
  T *numbers, last = 0;
  cudaMalloc(&numbers, 32 * sizeof(T));
  scale<<<1, 32>>>(numbers, factor, stride);
  cudaMemcpy(&last, numbers + 31, sizeof last, cudaMemcpyDeviceToHost);
  return last;
}

extern "C" int work(int factor, int is_wild) {
  return last_of_scaled(factor, is_wild ? 1ll << 36 : 1) + last_of_scaled(factor * 0.5f, 1);
}
