// A library with as many symbols as a framework has. Built with -DLOADER it is a program that opens each library that is
// named, and then calls the `work` of each. That of a library built with -DJIT runs the code in the file $CODE.
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>

#ifdef LOADER
int main(int count, char **arguments) {
  void *libraries[count];
  for (int i = 1; i < count; i++) libraries[i] = dlopen(arguments[i], RTLD_NOW | RTLD_GLOBAL);
  for (int i = 1; i < count; i++) ((void (*)(void))dlsym(libraries[i], "work"))();
  raise(SIGINT);
}
#else
__asm__(".data\n.macro filler\n.globl filler\\@\nfiller\\@: .byte 0\n.endm\n.rept 50000\nfiller\n.endr\n.text");

#ifdef JIT
#define main run_code
#include "own_jit.c"
void work(void) {
  for (int turn = 0; turn < 2; turn++) run_code(1, &(char *){getenv("CODE")});
}
#elif defined COUNTER
// The linker keeps one of these names as the end of the other.
int total_count = 1, count = 2;
void work(void) {}
#else
static int turns;
__attribute__((always_inline)) static inline void NAME_OF_INLINED(void) {
  turns++;  // in the inlined function
}
__attribute__((noinline)) void NAME(int turn) { NAME_OF_INLINED(); }
void work(void) {
  for (int turn = 0; turn < 4; turn++) NAME(turn);
}
#endif
#endif
