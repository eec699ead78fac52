// This is the stand-in's CUDA runtime. nvcc builds the program with `-cudart none -no-compress` and links it to this.
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstring>

#include "link.h"
#include "trace.h"

static const char *cubin;
static uint64_t cubin_size;
static int debugger = -1;
static std::atomic<bool> is_loaded, is_running, must_attach, must_announce_fault;
static bool waits_at_faults;

// Only the stand-in that is built with loading.cpp has these.
__attribute__((weak)) void load_through_driver(const char *cubin);
__attribute__((weak)) bool wait_and_reach_breakpoint();

static const Trace &trace() {
  static Trace loaded;
  return loaded;
}

static void await_answer() {
  char answer;
  if (debugger >= 0 && read(debugger, &answer, 1) != 1) debugger = -1;
}

static void tell(const void *data, size_t size) {
  if (debugger >= 0) send(debugger, data, size, MSG_NOSIGNAL);
}

static void tell(Message message) { tell(&message, 1); }

extern "C" {
uint32_t cudbgIpcFlag, cudbgApiClientPid, cudbgApiClientRevision, cudbgSessionId, cudbgDebuggerCapabilities,
    cudbgDebuggerInitialized, cudbgAttachHandlerAvailable, cudbgResumeForAttachDetach;
uint64_t cudbgReportedDriverInternalErrorCode;
}

static void reach_debugger() {
  sockaddr_un address = link_address();
  debugger = socket(AF_UNIX, SOCK_STREAM, 0);
  while (connect(debugger, (sockaddr *)&address, sizeof address)) usleep(1000);
}

static void tell_of_module() {
  tell(LOAD_MODULE), tell(&cubin_size, sizeof cubin_size), tell(cubin, cubin_size), await_answer();
  tell(LOAD_FUNCTIONS), await_answer();
}

static void *handle_events(void *) {
  for (char host[64];; usleep(1000)) {
    if (must_announce_fault.exchange(false)) gethostname(host, sizeof host);
    if (!must_attach.exchange(false)) continue;
    // The program has had its error all the same, and has ended just as the debugger comes.
    if (getenv("CUDA_STANDIN_DROPS_FAULT")) _exit(0);
    reach_debugger();
    if (is_loaded) tell_of_module();
    if (is_running) tell(LAUNCH);
    cudbgIpcFlag = 1, cudbgResumeForAttachDetach = 0;
    tell(ATTACHED);
  }
}

extern "C" {
// Like the real driver, this ends the thread that served the last debugger, and starts another. Neither has a name.
static void replace_serving_thread() {
  static pthread_t thread;
  static std::atomic<bool> must_end;
  if (thread) must_end = true, pthread_join(thread, nullptr), must_end = false;
  auto serve = [](void *) -> void * {
    for (int set = epoll_create1(EPOLL_CLOEXEC);;)
      if (epoll_event event; epoll_wait(set, &event, 1, 20), must_end) return close(set), nullptr;
  };
  pthread_create(&thread, nullptr, serve, nullptr);
}

void cudbgApiAttach() {
  if (load_through_driver) replace_serving_thread();
  cudbgResumeForAttachDetach = must_attach = true;
}

void cudbgApiDetach() {}

int cuInit(unsigned) {
  if (cudbgAttachHandlerAvailable) return 0;
  const char *waits = getenv("CUDA_DEVICE_WAITS_ON_EXCEPTION");
  waits_at_faults = waits && !strcmp(waits, "1");
  pthread_t thread;
  pthread_create(&thread, nullptr, handle_events, nullptr);
  pthread_setname_np(thread, "cuda-EvtHandlr");
  if (cudbgIpcFlag) reach_debugger();
  if (cudbgIpcFlag && load_through_driver) replace_serving_thread();
  cudbgAttachHandlerAvailable = 1;
  return 0;
}

void **__cudaRegisterFatBinary(const char *const *wrapper) {
  // The cubin is the first member of the first container, after both headers.
  const char *member = wrapper[1] + 16;
  if (*(const uint64_t *)(member + 8) > cubin_size)
    cubin = member + *(const uint32_t *)(member + 4), cubin_size = *(const uint64_t *)(member + 8);
  return (void **)&cubin;
}

void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}
void __cudaRegisterFunction() {}
void __cudaRegisterVar() {}
int __cudaInitModule() { return 0; }
int __cudaPushCallConfiguration() { return 0; }
int __cudaPopCallConfiguration() { return 0; }
int __cudaGetKernel() { return 0; }
const char *cudaGetErrorString(int) { return "an illegal memory access was encountered"; }

// Like the real driver, this leaves reserved pages where the device's memory is.
int cudaMalloc(void **pointer, size_t size) {
  cuInit(0);
  *pointer = (void *)trace().allocation();
  mmap(*pointer, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
  return 0;
}

// Like an autotuner, this loads and unloads modules that all differ.
static void try_variants(int count) {
  for (int variant = 0; variant < count; variant++) {
    uint64_t size = cubin_size + sizeof variant;
    tell(LOAD_MODULE), tell(&size, sizeof size), tell(cubin, cubin_size), tell(&variant, sizeof variant), await_answer();
    tell(UNLOAD_MODULE), await_answer();
  }
}

int __cudaLaunchKernel() {
  if (const char *count = getenv("CUDA_STANDIN_VARIANTS")) try_variants(atoi(count));
  if (load_through_driver) load_through_driver(cubin);
  tell_of_module();
  is_loaded = true;
  return 0;
}

// The kernel starts only now, so that a stop in it always finds the host waiting.
int cudaDeviceSynchronize() {
  const int ILLEGAL_ADDRESS = 700;
  if (wait_and_reach_breakpoint && wait_and_reach_breakpoint()) {
    must_announce_fault = !getenv("CUDA_STANDIN_SILENT");
    while (!cudbgIpcFlag) usleep(1000);
  }
  // The debugger that comes for this fault finds none yet, and is not told when there is one.
  if (getenv("CUDA_STANDIN_LOSES_STOP")) {
    for (must_announce_fault = true; !cudbgIpcFlag;) usleep(1000);
    usleep(300000);
  }
  is_running = true;
  // A debugger that attaches at this word hears of the launch from the other thread, and must not be told twice.
  bool had_debugger = debugger >= 0;
  if (*fate()) puts("launched"), fflush(stdout);
  if (had_debugger) tell(LAUNCH);
  if (!strcmp(fate(), "fault") && !cudbgIpcFlag) {
    if (!waits_at_faults) return ILLEGAL_ADDRESS;
    must_announce_fault = true;
  }
  while (*fate()) pause();
  await_answer();
  is_running = false;
  return 0;
}

int cudaMemcpy(void *to, const void *from, size_t size, int) {
  if (!is_loaded) return 0;
  Memory result = trace().start.global;
  for (auto &states : trace().warps)
    for (auto &state : states)
      for (auto [address, byte] : state.global) result[address] = byte;
  return !result.read((uint64_t)from, to, size);
}
}
