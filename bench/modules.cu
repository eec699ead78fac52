// 250 threads load 1,000 modules between them, and launch a kernel from each. The module is this file's own cubin.
#include <cstdio>
#include <thread>
#include <vector>

extern "C" __global__ void count(int *total) { atomicAdd(total, 1); }

int main(int, char **argv) {
  int *total;
  cudaMallocManaged(&total, sizeof *total);
  std::vector<std::thread> threads;
  for (int i = 0; i < 250; i++)
    threads.emplace_back([&] {
      for (int turn = 0; turn < 4; turn++) {
        cudaLibrary_t library;
        cudaKernel_t kernel;
        void *arguments[] = {&total};
        cudaLibraryLoadFromFile(&library, argv[1], nullptr, nullptr, 0, nullptr, nullptr, 0);
        cudaLibraryGetKernel(&kernel, library, "count");
        cudaLaunchKernel(kernel, 1, 1, arguments);
      }
    });
  for (auto &thread : threads) thread.join();
  cudaDeviceSynchronize();
  printf("%d launches\n", *total);
  return *total != 1000;
}
