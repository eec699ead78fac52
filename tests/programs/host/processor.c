// What differs from one processor to another. With an argument it waits in nested calls, and otherwise ends in a trap.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/auxv.h>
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

void on_signal(int number) {}

#ifdef __aarch64__
long scalable_words;

// Every word of z1 is 7 at the label, and p1 is all true. Returns the sum of the words that p1 then selects.
__attribute__((target("+sve"))) long add_scalable(void) {
  long sum;
  __asm__("cntd %0" : "=r"(scalable_words));
  __asm__ volatile("mov z1.d, #7; ptrue p1.b; loaded: uaddv d1, p1, z1.d; fmov %0, d1" : "=r"(sum) : : "v1", "p1", "memory");
  return sum;
}
#endif

int main(int count, char **words) {
  self = pthread_self();
  outer(count > 1);
  printf("half %g\n", halve(5.0)), fflush(stdout);
  // gdb passes this signal on without a stop.
  signal(SIGALRM, on_signal), raise(SIGALRM);
#ifdef __aarch64__
  if (getauxval(AT_HWCAP) & HWCAP_SVE) printf("sum %ld\n", add_scalable()), fflush(stdout);
#endif
  for (int turn = 0; turn < 50; turn++) visit(turn);
  cells.before[5] = cells.after = 1;
  cells.astride = 0x01000000;
  getppid();
  __builtin_trap();  // the trap
}
