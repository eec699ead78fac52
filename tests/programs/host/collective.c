// An MPI job that hangs while the file named by its argument exists: rank 2 waits for that, and the others for rank 2.
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

static void load_data(const char *path) {
  while (access(path, F_OK) == 0) usleep(10000);
}

static int exchange(int rank) {
  int total;
  MPI_Allreduce(&rank, &total, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  return total;
}

int main(int count, char **arguments) {
  int rank;
  MPI_Init(&count, &arguments);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  puts("ready"), fflush(stdout);
  if (rank == 2) load_data(arguments[1]);
  printf("total %d\n", exchange(rank));
  return MPI_Finalize();
}
