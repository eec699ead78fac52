// record PROGRAM TRACE DUMP: steps every warp of bitreverse.cu on a real GPU, and writes the trace that trace.h reads.
// It also writes a core dump from after the second barrier. Build it with the toolkit's cudadebugger.h.
#include <cudadebugger.h>
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>

#include "trace.h"

#define CHECK(call) \
  if (CUDBGResult result = api->call) fprintf(stderr, "%s: %s\n", #call, cudbgGetErrorString(result)), exit(1)

static CUDBGAPI api;
static FILE *out;
static uint32_t sm;

static void print_bytes(const void *data, size_t size) {
  for (size_t i = 0; i < size; i++) fprintf(out, "%02x", ((const unsigned char *)data)[i]);
  fputc('\n', out);
}

// Where the driver's library is in the program, once the dynamic linker has mapped all of it and closes the file.
static uint64_t find_library(pid_t pid) {
  for (int status;;) {
    ptrace(PTRACE_SYSCALL, pid, 0, 0), waitpid(pid, &status, 0);
    std::ifstream maps("/proc/" + std::to_string(pid) + "/maps");
    std::vector<uint64_t> starts;
    for (std::string line; getline(maps, line);)
      if (line.find("libcuda.so") != line.npos) starts.push_back(stoull(line, nullptr, 16));
    user_regs_struct registers;
    ptrace(PTRACE_GETREGS, pid, 0, &registers);
    if (!starts.empty() && registers.orig_rax == SYS_close) return starts[0];
  }
}

static void start_armed(const char *program) {
  pid_t pid = fork();
  if (!pid) prctl(PR_SET_PDEATHSIG, SIGKILL), ptrace(PTRACE_TRACEME, 0, 0, 0), execl(program, program, nullptr), _exit(127);
  waitpid(pid, nullptr, 0);
  void *own = dlopen("libcuda.so.1", RTLD_NOW);
  Dl_info library;
  dladdr(dlsym(own, "cuInit"), &library);
  int memory = open(("/proc/" + std::to_string(pid) + "/mem").c_str(), O_RDWR);
  uint64_t distance = find_library(pid) - (uint64_t)library.dli_fbase;
  auto set = [&](const char *name, uint32_t value, bool here_too) {
    auto *variable = (uint32_t *)dlsym(own, name);
    if (here_too) *variable = value;
    if (pwrite(memory, &value, 4, (uint64_t)variable + distance) != 4) perror(name), exit(1);
  };
  set("cudbgApiClientPid", getpid(), true), set("cudbgApiClientRevision", 163, true);
  set("cudbgDebuggerCapabilities", 0xf, false), set("cudbgIpcFlag", 1, false);
  ((decltype(&cudbgGetAPI))dlsym(own, "cudbgGetAPI"))(13, 0, 163, &api);
  CHECK(initialize());
  CHECK(setNotifyNewEventCallback31([](void *) {}, &api));
  CHECK(setKernelLaunchNotificationMode(CUDBG_KNL_LAUNCH_NOTIFY_DEFER));
  ptrace(PTRACE_DETACH, pid, 0, 0);
}

struct Region {
  bool is_shared;
  uint64_t address;
  size_t size;
  std::string last;
};
static std::vector<Region> regions;
static std::string kernel_code;
static uint64_t kernel;

static void note_symbols(const std::string &image) {
  auto *header = (const Elf64_Ehdr *)image.data();
  auto *sections = (const Elf64_Shdr *)(image.data() + header->e_shoff);
  for (auto *table = sections; table < sections + header->e_shnum; table++) {
    for (uint64_t at = 0; table->sh_type == SHT_SYMTAB && at < table->sh_size; at += sizeof(Elf64_Sym)) {
      auto *symbol = (const Elf64_Sym *)(image.data() + table->sh_offset + at);
      const char *name = image.data() + sections[table->sh_link].sh_offset + symbol->st_name;
      if (!symbol->st_size || symbol->st_value >> 32 == 0) continue;
      fprintf(out, "symbol %s %lx\n", name, symbol->st_value);
      if (ELF64_ST_TYPE(symbol->st_info) != STT_FUNC) regions.push_back({false, symbol->st_value, symbol->st_size, ""});
      if (symbol->st_other & 0x10) kernel = symbol->st_value, kernel_code = image.substr(sections[symbol->st_shndx].sh_offset, symbol->st_size);
    }
  }
}

static void run_to_kernel() {
  std::string image;
  for (CUDBGEvent event;; usleep(1000)) {
    if (api->getNextEvent(CUDBG_EVENT_QUEUE_TYPE_SYNC, &event)) continue;
    if (event.kind == CUDBG_EVENT_ELF_IMAGE_LOADED) image.resize(event.cases.elfImageLoaded.size);
    if (event.kind == CUDBG_EVENT_FUNCTIONS_LOADED) {
      CHECK(getElfImageByHandle(0, event.cases.functionsLoaded.module, CUDBG_ELF_IMAGE_TYPE_RELOCATED, image.data(), image.size()));
      note_symbols(image);
      CHECK(setBreakpoint(0, kernel));
    }
    CHECK(acknowledgeSyncEvents());
    if (event.kind == CUDBG_EVENT_ALL_DEVICES_SUSPENDED) break;
  }
  for (uint64_t valid = 0; api->readValidWarps(0, sm, &valid) || !valid;) sm++;
}

static void note_writes() {
  for (Region &region : regions) {
    std::string now(region.size, 0);
    if (region.is_shared) {
      CHECK(readSharedMemory(0, sm, 0, region.address, now.data(), now.size()));
    } else {
      CHECK(readGlobalMemory(region.address, now.data(), now.size()));
    }
    for (size_t at = 0; at < now.size(); at += 4)
      if (region.last.empty() || now.compare(at, 4, region.last, at, 4))
        fprintf(out, "%s %lx ", region.is_shared ? "shared" : "global", region.address + at), print_bytes(&now[at], 4);
    region.last = now;
  }
}

// Returns whether the warp is at a barrier or at its exit.
static bool note_state(uint32_t warp) {
  uint64_t pc, caller = 0;
  uint32_t depth, hidden, registers[LANES][REGISTERS];
  CHECK(readVirtualPC(0, sm, warp, 0, &pc));
  CHECK(readAllVirtualReturnAddresses(0, sm, warp, 0, &caller, 1, &depth, &hidden));
  for (int lane = 0; lane < LANES; lane++) CHECK(readRegisterRange(0, sm, warp, lane, 0, REGISTERS, registers[lane]));
  fprintf(out, "state %x %lx %lx ", warp, pc, depth ? caller : 0), print_bytes(registers, sizeof registers);
  note_writes();
  int opcode = depth ? 0 : *(const uint16_t *)&kernel_code[pc - kernel] & 0x1ff;
  return opcode == 0x11d || opcode == 0x14d;
}

int main(int, char **arguments) {
  out = fopen(arguments[2], "w");
  start_armed(arguments[1]);
  run_to_kernel();

  uint64_t grid, bank, data, moved;
  uint32_t size;
  CUDBGGridInfo info;
  CHECK(readGridId(0, sm, 0, &grid));
  CHECK(getGridInfo(0, grid, &info));
  CHECK(getConstBankAddress(0, grid, 0, &bank, &size));
  CHECK(readGlobalMemory(bank + 0x210, &data, 8));
  fprintf(out, "bank %lx\ngrid ", bank), print_bytes(&info, sizeof info);
  regions.insert(regions.end(), {{false, bank, 0x21c, ""}, {false, data, 1024, ""}, {true, 0, 2048, ""}});
  note_writes();

  for (int warp = 0; warp < WARPS; warp++) note_state(warp);
  // Each warp comes to a barrier by itself. The first step over it then takes them all across.
  for (int stretch = 0; stretch < 3; stretch++) {
    for (int warp = 0; warp < WARPS; warp++) {
      if (warp == 0 || stretch == 0) CHECK(singleStepWarp(0, sm, warp, ~0u, 1, 0, &moved));
      if (warp == 0 && stretch == 2) CHECK(generateCoredump(arguments[3], CUDBG_COREDUMP_DEFAULT_FLAGS));
      while (!note_state(warp)) CHECK(singleStepWarp(0, sm, warp, ~0u, 1, 0, &moved));
    }
  }
  return fclose(out);
}
