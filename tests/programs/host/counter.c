// A small program with a little of everything. It prints its arguments, and exits with their number.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

int total;
__thread int own = 7;

int square(int number) {
  return number * number;
}

static void *worker(void *number) {
  own = (int)(long)number;
  return (void *)(long)square(own);  // in the worker
}

int main(int count, char **arguments) {
  for (int i = 1; i < count; i++) printf("argument <%s>\n", arguments[i]);
  for (int turn = 0; turn < 100; turn++) {
    total += square(turn);  // in the loop
  }
  pthread_t thread;
  struct timespec now;
  pthread_create(&thread, NULL, worker, (void *)12);
  pthread_join(thread, NULL);
  clock_gettime(CLOCK_MONOTONIC, &now);
  printf("total %d\n", total);
  return count - 1;
}
