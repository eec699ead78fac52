// The ranks of a job that share a GPU:  odd_rank FOLDER fault|hang
// Rank 1 goes wrong in its second step. The others wait for it on the host, as they would in a collective call.
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <fstream>
#include <string>

__global__ void gather(int *out, long long stride) {
  out[threadIdx.x] = out[threadIdx.x == 37 ? stride : 64];
}

__global__ void await_peer(volatile int *flag) {
  while (!*flag) {}
}

void barrier(const std::string &prefix, int rank, int ranks) {
  std::ofstream(prefix + std::to_string(rank));
  for (int other = 0; other < ranks; other++)
    while (access((prefix + std::to_string(other)).c_str(), F_OK)) usleep(10000);
}

int main(int argc, char **argv) {
  int rank = atoi(getenv("RANK")), ranks = atoi(getenv("WORLD_SIZE")), *out;
  std::string folder = argv[1];
  cudaMalloc(&out, 512);
  cudaMemset(out, 0, 512);
  gather<<<1, 64>>>(out, 64);
  cudaDeviceSynchronize();
  barrier(folder + "/first", rank, ranks);

  if (rank == 1 && !strcmp(argv[2], "hang")) await_peer<<<1, 64>>>(out);
  else gather<<<1, 64>>>(out, rank == 1 ? 1ll << 36 : 64);
  if (rank != 1) cudaDeviceSynchronize();
  printf("ready\n"), fflush(stdout);
  if (cudaDeviceSynchronize()) return 1;
  barrier(folder + "/second", rank, ranks);
}
