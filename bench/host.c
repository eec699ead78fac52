// Work for a host debugger: many calls, much memory, and as many threads as the argument says.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SIZE (256 << 20)

unsigned char *memory;
volatile long total;

void ready(void) {}
void visit(int number) { total += number; }
void finish(void) {}

static void *idle(void *unused) {
  for (;;) pause();
  return unused;
}

int main(int count, char **arguments) {
  pthread_t thread;
  for (int i = atoi(arguments[1]); i > 0; i--) pthread_create(&thread, NULL, idle, NULL);
  memory = malloc(SIZE);
  for (unsigned i = 0; i < SIZE / 4; i++) ((unsigned *)memory)[i] = i * 2654435761u;
  ready();
  for (int i = 0; i < 20000; i++) visit(i);
  finish();
}
