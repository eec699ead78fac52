// What differs from one processor to another. With an argument it waits in nested calls, and otherwise ends in a trap.
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

struct __attribute__((packed, aligned(8))) {
  char before[6];
  int astride;
  char after;
} cells;
pthread_t self;

__attribute__((noinline)) double halve(double number) { return number / 2; }

void visit(int turn) {}

void innermost(int waits) {
  if (waits) puts("waiting"), fflush(stdout), pause();
}

void outer(int waits) { innermost(waits); }

int main(int count, char **words) {
  self = pthread_self();
  outer(count > 1);
  printf("half %g\n", halve(5.0)), fflush(stdout);
  for (int turn = 0; turn < 50; turn++) visit(turn);
  cells.before[5] = cells.after = 1;
  cells.astride = 0x01000000;
  getppid();
  __builtin_trap();  // the trap
}
