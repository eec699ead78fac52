// The functions through which warpstub sees a module before it loads. The program waits for a line before its kernel starts.
#include <sys/mman.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>

static volatile uint32_t *switches;

extern "C" {
int cuDeviceGetCount(int *count) { return *count = 1, 0; }
int cuDeviceGetAttribute(int *value, int attribute, int) { return *value = attribute == 75 ? 9 : 0, 0; }
int cuMemGetAllocationGranularity(size_t *size, void *, int) { return *size = 2 << 20, 0; }
int cuMemCreate(uint64_t *handle, size_t, void *, uint64_t) { return *handle = 1, getenv("CUDA_STANDIN_NO_HOST_MEMORY") ? 801 : 0; }
int cuMemMap() { return 0; }
int cuMemSetAccess() { return 0; }

int cuMemAddressReserve(void **address, size_t size) {
  *address = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  switches = (uint32_t *)*address;
  return 0;
}

int cuModuleLoadData(void **, const void *) { return 0; }
}

void load_through_driver(const char *cubin) {
  void *module;
  cuModuleLoadData(&module, cubin);
}

// The kernel is taken to reach the first breakpoint that was put into it. Returns whether that calls for a debugger.
bool wait_and_reach_breakpoint() {
  puts("loaded"), fflush(stdout);
  getchar();
  bool is_on = switches && switches[1];
  if (is_on) switches[0] = 0;
  printf("the switch is %s\n", is_on ? "on" : "off"), fflush(stdout);
  return is_on;
}
