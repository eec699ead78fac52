// Opens each library that is named, calls its `greet`, and closes it again. Built with -DGREET=NAME it is such a library.
#include <dlfcn.h>
#include <signal.h>

#ifdef GREET
void GREET(void) { raise(SIGINT); }
void greet(void) { GREET(); }
#else
int main(int argc, char **argv) {
  for (int i = 1; i < argc; i++) {
    for (int turn = 0; turn < 20; turn++) dlclose(dlopen(argv[i], RTLD_NOW));
    void *library = dlopen(argv[i], RTLD_NOW);
    ((void (*)(void))dlsym(library, "greet"))();
    dlclose(library);
  }
}
#endif
