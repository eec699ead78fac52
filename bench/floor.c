// The least that an armed driver can cost: a debugger that acknowledges each event at once, and reads nothing.
// Preload it into a CUDA program. It shares no code with warpstub.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <semaphore.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

// Slots and values of the driver's debugger interface, revision 13.0.163.
enum { INITIALIZE = 0, SET_CALLBACK = 44, ACKNOWLEDGE = 79, SET_LAUNCH_MODE = 89, NEXT_EVENT = 94 };
enum { REVISION = 163, CAPABILITIES = 0xf, DEFER_LAUNCHES = 1, SYNCHRONOUS = 0, ASYNCHRONOUS = 1, EVENT_SIZE = 92 };

static void *libcuda;

static void require(int holds, const char *what) {
  if (holds) return;
  fprintf(stderr, "floor: cannot %s\n", what);
  _exit(1);
}

static void *symbol(const char *name) {
  void *address = dlsym(libcuda, name);
  require(address != NULL, "find the driver's debugger interface");
  return address;
}

static void introduce(pid_t debugger) {
  *(uint32_t *)symbol("cudbgApiClientPid") = debugger;
  *(uint32_t *)symbol("cudbgApiClientRevision") = REVISION;
}

static void debug(int ready) {
  // scripts/bench finds it by this name.
  prctl(PR_SET_NAME, "floor");
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  introduce(getpid());
  void **table;
  int (*get_api)(int, int, int, void ***) = symbol("cudbgGetAPI");
  require(get_api(13, 0, REVISION, &table) == 0, "load the driver's debugger library");
  int (*initialize)(void) = table[INITIALIZE], (*acknowledge)(void) = table[ACKNOWLEDGE];
  int (*set_callback)(int (*)(sem_t *), sem_t *) = table[SET_CALLBACK];
  int (*set_launch_mode)(int) = table[SET_LAUNCH_MODE], (*next_event)(int, char *) = table[NEXT_EVENT];

  sem_t doorbell;
  sem_init(&doorbell, 0, 0);
  require(!initialize() && !set_callback(sem_post, &doorbell) && !set_launch_mode(DEFER_LAUNCHES), "arm the driver");
  require(write(ready, "", 1) == 1, "start the program");
  for (;;) {
    char event[EVENT_SIZE];
    int is_awaited = 0;
    sem_wait(&doorbell);
    while (next_event(ASYNCHRONOUS, event) == 0) continue;
    while (next_event(SYNCHRONOUS, event) == 0) is_awaited = 1;
    if (is_awaited) acknowledge();
  }
}

__attribute__((constructor)) static void arm(void) {
  int ready[2];
  unsetenv("LD_PRELOAD");
  require((libcuda = dlopen("libcuda.so.1", RTLD_NOW)) != NULL, "load libcuda.so.1");
  require(pipe(ready) == 0, "make a pipe");
  pid_t debugger = fork();
  if (debugger == 0) debug(ready[1]);
  close(ready[1]);
  require(read(ready[0], &(char){0}, 1) == 1, "start the debugger");
  introduce(debugger);
  *(uint32_t *)symbol("cudbgDebuggerCapabilities") = CAPABILITIES;
  *(uint32_t *)symbol("cudbgIpcFlag") = 1;
}
