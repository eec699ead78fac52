// 250 threads that compute, sleep and take signals until standard input has a line. Each then checks its result.
//   busy [MICROSECONDS OF EACH SLEEP]
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#define THREADS 250

static atomic_int is_over, wrong, sent, taken;
static int sleep_time = 20000;

static void on_signal(int number) { taken += number == SIGRTMIN; }

__attribute__((noinline)) unsigned long add(unsigned long sum, unsigned long term) { return sum + term; }

static void *worker(void *unused) {
  unsigned long sum = 0, turns = 0;
  while (!is_over) {
    sum = add(sum, ++turns);
    sent += pthread_kill(pthread_self(), SIGRTMIN) == 0;
    usleep(sleep_time);
  }
  wrong += sum != turns * (turns + 1) / 2;
  return unused;
}

int main(int count, char **words) {
  if (count > 1) sleep_time = atoi(words[1]);
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  signal(SIGRTMIN, on_signal);
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, worker, NULL);
  puts("ready"), fflush(stdout);
  getchar();
  is_over = 1;
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
  printf("%d wrong, %d signals lost\n", wrong, sent - taken);
  return 0;
}
