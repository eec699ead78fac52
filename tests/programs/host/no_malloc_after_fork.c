// Preloaded into the stub, this ends a forked child that allocates memory before it executes a program.
#include <pthread.h>
#include <stddef.h>
#include <unistd.h>

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t), __libc_free(void *);

static int is_forked;

static void note_fork(void) { is_forked = 1; }

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, note_fork); }

static void check(void) {
  if (is_forked) _exit(99);
}

void *malloc(size_t size) { return check(), __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return check(), __libc_calloc(count, size); }
void *realloc(void *old, size_t size) { return check(), __libc_realloc(old, size); }
void free(void *old) { check(), __libc_free(old); }
