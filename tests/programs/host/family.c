// Forks a child that executes this program again.
#include <stdio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static int read_clock(void) {
  struct timespec now;
  return clock_gettime(CLOCK_MONOTONIC, &now);
}

int main(int count, char **arguments) {
  int status = 0;
  if (count > 1) return read_clock() + 5;
  if (!fork()) read_clock(), execl(arguments[0], arguments[0], "again", NULL);
  wait(&status);
  printf("child status %d\n", WEXITSTATUS(status));
  return 0;
}
