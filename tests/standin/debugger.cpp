// This is the stand-in's debugger interface. It moves warps through the trace as the real driver was seen to move them.
// It is built with NVIDIA's header of some release, so that release's slots and layouts are the judge of the stub's.
#include <cudadebugger.h>
#include <elf.h>
#include <unistd.h>

#include <cstring>
#include <deque>
#include <mutex>
#include <set>
#include <thread>
#include <utility>

#include "link.h"
#include "trace.h"

using u32 = uint32_t;
using u64 = uint64_t;
using Result = CUDBGResult;
constexpr Result OK = CUDBG_SUCCESS, INVALID = CUDBG_ERROR_INVALID_MEMORY_ACCESS, INVALID_WARP = CUDBG_ERROR_INVALID_WARP;
#define SINCE(major, minor) (CUDBG_API_VERSION_MAJOR * 100 + CUDBG_API_VERSION_MINOR >= major * 100 + minor)
constexpr u32 SM = 124, ALL_LANES = ~0u;
constexpr u64 MODULE = 0x1234, FIRST_PARAMETER = 0x210;
constexpr u32 DOOMED_WARP = 5;
const size_t DOOMED_STATE = atoi(getenv("CUDA_STANDIN_DOOMED_AT") ?: "12");
constexpr CUDBGException_t ILLEGAL_ADDRESS = CUDBG_EXCEPTION_WARP_ILLEGAL_ADDRESS;

namespace {
struct Warp {
  size_t at = 0;
  int barriers_passed = 0;
  bool is_trapped = false, was_reported = false;
};

std::mutex lock;
Trace *trace;
Memory global, shared;
Warp warps[WARPS];
std::set<u64> breakpoints, barriers;
std::string image, relocated;
std::vector<CUDBGLoadedFunctionInfo> functions;
std::deque<CUDBGEvent> events;
bool is_launched, is_suspended, program_waits;
int program = -1;
void (*callback)(void *);
void *callback_data;

template <typename... Fields> std::string pack(Fields... fields) {
  return (std::string((const char *)&fields, sizeof fields) + ...);
}

Result give(void *into, const std::string &bytes) {
  memcpy(into, bytes.data(), bytes.size());
  return OK;
}

// Returns the event for the caller to fill in. Nobody can take it before the lock is released.
auto &announce(CUDBGEventKind kind) {
  callback(callback_data);
  return events.emplace_back(CUDBGEvent{kind, {}}).cases;
}

// By default these are the header's. A test can also make it an earlier release, whose table ends sooner.
struct Release {
  u32 major = CUDBG_API_VERSION_MAJOR, minor = CUDBG_API_VERSION_MINOR, revision = CUDBG_API_VERSION_REVISION;
  u32 slots = sizeof(CUDBGAPI_st) / sizeof(void *), capabilities = SINCE(12, 9) ? 0xf : 1;
  Release() { sscanf(getenv("CUDA_STANDIN_RELEASE") ?: "", "%u.%u.%u %u %u", &major, &minor, &revision, &slots, &capabilities); }
} release;

// A second device mirrors the first, with its code at other addresses.
u32 device_count() { return getenv("CUDA_STANDIN_TWIN") ? 2 : 1; }
u64 shift(u32 device) { return u64(device) << 36; }

void answer_program() { send(program, "", 1, MSG_NOSIGNAL); }
bool is_live(u32 w) { return is_launched && w < WARPS && warps[w].at < trace->warps[w].size(); }
State &state(u32 w) { return trace->warps[w][warps[w].at]; }
bool is_doomed(u32 w) { return *fate() && w == DOOMED_WARP && warps[w].at == DOOMED_STATE; }
bool has_fault(u32 w) { return is_doomed(w) && !strcmp(fate(), "fault"); }
bool is_at_barrier(u32 w) { return barriers.count(state(w).pc); }

u64 mask_of(bool (*has)(u32)) {
  u64 mask = 0;
  for (u32 w = 0; w < WARPS; w++) mask |= u64(is_live(w) && has(w)) << w;
  return mask;
}

// Returns false if the warp has exited, or waits for others at a barrier.
bool advance(u32 w) {
  if (!is_live(w) || is_doomed(w)) return false;
  if (is_at_barrier(w)) {
    for (u32 other = 0; other < WARPS; other++)
      if (is_live(other) && warps[other].barriers_passed + is_at_barrier(other) <= warps[w].barriers_passed) return false;
    warps[w].barriers_passed++;
  }
  warps[w].at++, warps[w].was_reported = false;
  if (is_live(w)) {
    for (auto [address, byte] : state(w).global) global[address] = byte;
    for (auto [address, byte] : state(w).shared) shared[address] = byte;
  } else if (!mask_of(is_live)) {
    answer_program();
  }
  return true;
}

bool has_breakpoint(u64 pc) { return breakpoints.count(pc) || breakpoints.count(pc + shift(1)); }

// The trace lacks each WARPSYNC that the driver's single step went across. A run to one ends just after it.
bool has_reached(u32 w, u64 target) {
  return state(w).pc == target || (state(w).pc == target + 16 && warps[w].at && trace->warps[w][warps[w].at - 1].pc == target - 16);
}

void run(u64 mask, u64 target) {
  for (Warp &warp : warps) warp.is_trapped = false;
  for (bool moved = true; moved;) {
    moved = false;
    for (u32 w = 0; w < WARPS; w++) {
      if (!(mask >> w & 1) || !is_live(w) || warps[w].is_trapped) continue;
      if (!warps[w].was_reported && (has_breakpoint(state(w).pc) || has_reached(w, target)))
        warps[w].is_trapped = warps[w].was_reported = moved = true;
      else
        moved |= advance(w);
    }
  }
}

void run_freely() {
  run(~0ull, 0);
  if (!mask_of([](u32 w) { return warps[w].is_trapped || has_fault(w); }) || getenv("CUDA_STANDIN_LOSES_STOP")) return;
#if SINCE(12, 9)
  is_suspended = release.capabilities & CUDBG_DEBUGGER_CAPABILITY_SUSPEND_EVENTS;
  if (is_suspended) return void(announce(CUDBG_EVENT_ALL_DEVICES_SUSPENDED).allDevicesSuspended = {1, 0});
#endif
  callback(callback_data);
}

void relocate() {
  relocated = image;
  functions.clear();
  auto *header = (Elf64_Ehdr *)relocated.data();
  auto *sections = (Elf64_Shdr *)(relocated.data() + header->e_shoff);
  for (auto *table = sections; table < sections + header->e_shnum; table++) {
    for (u64 at = 0; table->sh_type == SHT_SYMTAB && at < table->sh_size; at += sizeof(Elf64_Sym)) {
      auto *symbol = (Elf64_Sym *)(relocated.data() + table->sh_offset + at);
      auto loaded = trace->symbols.find(relocated.data() + sections[table->sh_link].sh_offset + symbol->st_name);
      if (loaded == trace->symbols.end()) continue;
      if (ELF64_ST_TYPE(symbol->st_info) != STT_FUNC) {
        symbol->st_value = loaded->second;
        continue;
      }
      functions.push_back({symbol->st_shndx, loaded->second});
      for (u64 offset = 0; offset < symbol->st_size; offset += 16)
        if ((*(uint16_t *)(image.data() + sections[symbol->st_shndx].sh_offset + offset) & 0x1ff) == 0x11d)
          barriers.insert(loaded->second + offset);
    }
  }
}

void serve_program(int listener) {
  program = accept(listener, nullptr, nullptr);
  for (Message message; read(program, &message, 1) == 1;) {
    std::lock_guard guard(lock);
    if (message == LOAD_MODULE) {
      u64 size;
      recv(program, &size, sizeof size, MSG_WAITALL);
      image.resize(size);
      recv(program, image.data(), size, MSG_WAITALL);
      relocate();
    }
    for (u32 device = 0; device < device_count(); device++) {
      if (message == LOAD_MODULE) announce(CUDBG_EVENT_ELF_IMAGE_LOADED).elfImageLoaded = {device, 1, MODULE, image.size(), MODULE, 0};
      if (message == UNLOAD_MODULE) announce(CUDBG_EVENT_ELF_IMAGE_UNLOADED).elfImageUnloaded = {device, 1, MODULE, image.size(), MODULE};
      if (message == LOAD_FUNCTIONS) announce(CUDBG_EVENT_FUNCTIONS_LOADED).functionsLoaded = {device, u32(functions.size()), 1, MODULE};
    }
    if (message == ATTACHED) announce(CUDBG_EVENT_ATTACH_COMPLETE);
    program_waits = message == LOAD_MODULE || message == LOAD_FUNCTIONS || message == UNLOAD_MODULE;
    is_launched |= message == LAUNCH;
    if (message == LAUNCH && !is_suspended) run_freely();
  }
}

Result initialize() {
  trace = new Trace;
  global = trace->start.global, shared = trace->start.shared;
  // Real memory comes in whole pages.
  for (auto [address, _] : trace->start.global)
    for (u64 at = address & ~511; address % 4 == 0 && at <= (address | 511); at++) global.emplace(at, 0);
  sockaddr_un address = link_address();
  int listener = socket(AF_UNIX, SOCK_STREAM, 0);
  if (bind(listener, (sockaddr *)&address, sizeof address) || listen(listener, 1)) return INVALID;
  std::thread(serve_program, listener).detach();
  return OK;
}

Result next_event(CUDBGEventQueueType queue, CUDBGEvent *event) {
  if (queue != CUDBG_EVENT_QUEUE_TYPE_SYNC || events.empty()) return CUDBG_ERROR_NO_EVENT_AVAILABLE;
  *event = events.front();
  events.pop_front();
  return OK;
}

Result step(u32 w, u64 *moved) {
  if (getenv("CUDA_STANDIN_CRASH")) abort();
  if (!is_live(w)) return INVALID_WARP;
  // At a barrier the driver takes the whole block past it, and ignores breakpoints on the way.
  *moved = is_at_barrier(w) ? mask_of(is_live) : 1 << w;
  for (u32 other = 0; *moved != 1u << w && other < WARPS; other++)
    while (is_live(other) && warps[other].barriers_passed == warps[w].barriers_passed && !is_at_barrier(other)) advance(other);
  int passed = warps[w].barriers_passed;
  for (u32 other = 0; other < WARPS; other++) {
    warps[other].is_trapped = false;
    if (*moved >> other & 1 && warps[other].barriers_passed == passed) advance(other);
  }
  return OK;
}

Result run_until(u32 device, u32, u64 mask, u64 target) {
  for (u32 w = 0; w < WARPS; w++) warps[w].was_reported |= mask >> w & 1;
  run(mask, target - shift(device));
  return OK;
}

u64 mask_in(u32 sm, bool (*has)(u32)) { return sm == SM ? mask_of(has) : 0; }

// These two serve each form that their structure has had.
auto warp_state = [](u32 device, u32, u32 w, auto *into) {
  if (!is_live(w)) return INVALID_WARP;
  *into = {};
  into->gridId = 1, into->validLanes = into->activeLanes = ALL_LANES;
  if (has_fault(w)) into->errorPC = state(w).pc, into->errorPCValid = true;
  for (u32 lane = 0; lane < LANES; lane++)
    into->lane[lane] = {state(w).pc + shift(device), {w * LANES + lane, 0, 0}, has_fault(w) ? ILLEGAL_ADDRESS : CUDBG_EXCEPTION_NONE};
  return OK;
};

auto grid_info = [](u32 device, u64, auto *into) {
  give(into, trace->grid.substr(0, sizeof *into));
  into->functionEntry += shift(device);
  return OK;
};

#if SINCE(12, 4)
Result device_info_sizes(u32, CUDBGDeviceInfoSizes *sizes) {
  *sizes = {8192, sizeof(CUDBGDeviceInfo), {}, sizeof(CUDBGSMInfo), {}, sizeof(CUDBGWarpInfo), {}, sizeof(CUDBGLaneInfo), {}};
  sizes->deviceInfoAttributeSizes[CUDBG_DEVICE_ATTRIBUTE_SM_ACTIVE_MASK] = 32;
  sizes->warpInfoAttributeSizes[CUDBG_WARP_ATTRIBUTE_EXCEPTION] = 4;
  sizes->warpInfoAttributeSizes[CUDBG_WARP_ATTRIBUTE_ERRORPC] = 8;
  return OK;
}

Result device_info(u32 device, CUDBGDeviceInfoQueryType_t query, void *into, u32, u32 *used) {
  if (!is_suspended) return CUDBG_ERROR_RUNNING_DEVICE;
  u64 valid = mask_of(is_live), trapped = mask_of([](u32 w) { return warps[w].is_trapped; });
  std::string bytes = pack(CUDBGDeviceInfo{query, 1 << CUDBG_DEVICE_ATTRIBUTE_SM_ACTIVE_MASK});
  bytes += pack(u64(0), u64(valid != 0) << (SM - 64), u64(0), u64(0));
  if (valid) bytes += pack(CUDBGSMInfo{valid, trapped, 0});
  for (u32 w = 0; w < WARPS; w++) {
    if (!is_live(w)) continue;
    u32 attributes = has_fault(w) * (1 << CUDBG_WARP_ATTRIBUTE_EXCEPTION | 1 << CUDBG_WARP_ATTRIBUTE_ERRORPC);
    bytes += pack(CUDBGWarpInfo{1, {}, {w * LANES, 0, 0}, ALL_LANES, ALL_LANES, attributes});
    if (has_fault(w)) bytes += pack(ILLEGAL_ADDRESS, state(w).pc);
    for (u32 lane = 0; lane < LANES; lane++) bytes += pack(CUDBGLaneInfo{state(w).pc + shift(device)});
  }
  *used = bytes.size();
  return give(into, bytes);
}
#endif

Result faulted_sms(u32, u64 *mask, u32 words) {
  for (u32 word = 0; word < words; word++) mask[word] = u64(word == SM / 64 && mask_of(has_fault)) << SM % 64;
  return is_suspended ? OK : CUDBG_ERROR_RUNNING_DEVICE;
}

Result loaded_functions(u32 device, u64, CUDBGLoadedFunctionInfo *into, u32 first, u32 count) {
  for (u32 i = first; i < first + count; i++) *into++ = {functions[i].sectionIndex, functions[i].address + shift(device)};
  return OK;
}

Result fetch(const Memory &memory, u64 address, void *into, u32 size) { return memory.read(address, into, size) ? OK : INVALID; }

Result read_generic(u32, u32, u32, u32, u64 at, void *into, u32 size) {
  const u64 SHARED_WINDOW_IN_BANK = 0x18, WINDOW_SIZE = 1 << 24;
  u64 window = 0;
  global.read(trace->bank + SHARED_WINDOW_IN_BANK, &window, sizeof window);
  return at - window < WINDOW_SIZE ? fetch(shared, at - window, into, size) : fetch(global, at, into, size);
}

Result store(Memory &memory, u64 address, const void *bytes, u32 size) {
  if (!memory.count(address)) return INVALID;
  memory.write(address, std::string((const char *)bytes, size));
  return OK;
}

// This writes filler instead of a real dump: a megabyte every 100 ms, up to CUDA_STANDIN_DUMP_MB.
Result write_dump(const char *path, u32 is_light) {
  FILE *file = fopen(path, "w");
  bool is_written = true;
  for (int left = is_light ? 1 : atoi(getenv("CUDA_STANDIN_DUMP_MB")); is_written && left; left--, usleep(100000))
    is_written = fprintf(file, "%1000000d", left) > 0;
  return !fclose(file) && is_written ? OK : INVALID;
}

u32 *registers(u32 w, u32 lane) { return (u32 *)state(w).registers.data() + lane * REGISTERS; }

Result read_registers(u32, u32, u32 w, u32 lane, u32 first, u32 count, u32 *into) {
  if (first + count > REGISTERS) return CUDBG_ERROR_INVALID_ARGS;
  memcpy(into, registers(w, lane) + first, 4 * count);
  return OK;
}

// Puts a function into its slot, under the lock.
template <typename Function, typename... Arguments> void put(Result (*&slot)(Arguments...), Function function) {
  static Function kept = function;
  slot = [](Arguments... arguments) {
    std::lock_guard guard(lock);
    return kept(arguments...);
  };
}

// The lambda gives each use a type of its own.
#define PROVIDE(name, ...) put(table.api.name, [](auto... arguments) { return (__VA_ARGS__)(arguments...); })

// A call past the end of the table aborts.
union {
  CUDBGAPI_st api;
  Result (*slots[256])();
} table;
}  // namespace

Result cudbgGetAPIVersion(u32 *major, u32 *minor, u32 *revision) {
  *major = release.major, *minor = release.minor, *revision = release.revision;
  return OK;
}

Result cudbgGetAPI(u32, u32, u32 revision, CUDBGAPI *api) {
  if (revision > release.revision || revision != cudbgApiClientRevision) return CUDBG_ERROR_INCOMPATIBLE_API;
  for (auto &slot : table.slots) slot = [] { return CUDBG_ERROR_UNKNOWN; };
  PROVIDE(initialize, initialize);
  PROVIDE(finalize, [] { return OK; });
  PROVIDE(suspendDevice, [](u32) { return std::exchange(is_suspended, true) ? CUDBG_ERROR_SUSPENDED_DEVICE : OK; });
  PROVIDE(resumeDevice, [](u32 device) { return device + 1 == device_count() && std::exchange(is_suspended, false) && is_launched ? run_freely(), OK : OK; });
  PROVIDE(readBrokenWarps, [](u32, u32 sm, u64 *mask) { return *mask = mask_in(sm, [](u32 w) { return warps[w].is_trapped; }), OK; });
  PROVIDE(readValidWarps, [](u32, u32 sm, u64 *mask) { return *mask = mask_in(sm, is_live), OK; });
  PROVIDE(readParamMemory, [](u32, u32, u32, u64 at, void *into, u32 size) { return at < FIRST_PARAMETER ? INVALID : fetch(global, trace->bank + at, into, size); });
  PROVIDE(readSharedMemory, [](u32, u32, u32, u64 at, void *into, u32 size) { return fetch(shared, at, into, size); });
  PROVIDE(writeSharedMemory, [](u32, u32, u32, u64 at, const void *bytes, u32 size) { return store(shared, at, bytes, size); });
  PROVIDE(writeRegister, [](u32, u32, u32 w, u32 lane, u32 index, u32 value) { return registers(w, lane)[index] = value, OK; });
  PROVIDE(getSmType, [](u32, char *text, u32) { return give(text, "sm_90"); });
  PROVIDE(getNumDevices, [](u32 *count) { return *count = device_count(), OK; });
  PROVIDE(getNumSMs, [](u32, u32 *count) { return *count = 132, OK; });
  PROVIDE(getNumWarps, [](u32, u32 *count) { return *count = 64, OK; });
  PROVIDE(getNumRegisters, [](u32, u32 *count) { return *count = 255, OK; });
  PROVIDE(setNotifyNewEventCallback31, [](void (*function)(void *), void *data) { return callback = function, callback_data = data, OK; });
  PROVIDE(setBreakpoint, [](u32, u64 address) { return breakpoints.insert(address), OK; });
  PROVIDE(unsetBreakpoint, [](u32, u64 address) { return breakpoints.erase(address), OK; });
  PROVIDE(readCallDepth, [](u32, u32, u32 w, u32, u32 *depth) { return *depth = state(w).caller != 0, OK; });
  PROVIDE(readVirtualReturnAddress, [](u32 device, u32, u32 w, u32, u32, u64 *caller) { return *caller = state(w).caller + shift(device), OK; });
  PROVIDE(acknowledgeSyncEvents, [] { return events.empty() && std::exchange(program_waits, false) ? answer_program(), OK : OK; });
  PROVIDE(setKernelLaunchNotificationMode, [](u32) { return OK; });
  PROVIDE(getNextEvent, next_event);
  PROVIDE(getElfImageByHandle, [](u32, u64, u32 is_relocated, void *into, u64) { return give(into, is_relocated ? relocated : image); });
  PROVIDE(resumeWarpsUntilPC, run_until);
  PROVIDE(readRegisterRange, read_registers);
  PROVIDE(readGenericMemory, read_generic);
  PROVIDE(writeGenericMemory, [](u32, u32, u32, u32, u64 at, const void *bytes, u32 size) { return store(global, at, bytes, size); });
  PROVIDE(readGlobalMemory, [](u64 at, void *into, u32 size) { return fetch(global, at, into, size); });
  PROVIDE(writeGlobalMemory, [](u64 at, const void *bytes, u32 size) { return store(global, at, bytes, size); });
  PROVIDE(getDeviceName, [](u32, char *text, u32) { return give(text, "Stand-in"); });
  PROVIDE(readDeviceExceptionState, faulted_sms);
  PROVIDE(getGridInfo, grid_info);
  PROVIDE(readWarpState, warp_state);
#if SINCE(12, 4)
  PROVIDE(singleStepWarp, [](u32, u32, u32 w, u32, u32, u32, u64 *moved) { return step(w, moved); });
  PROVIDE(getLoadedFunctionInfo, loaded_functions);
  PROVIDE(generateCoredump, write_dump);
  PROVIDE(getDeviceInfoSizes, device_info_sizes);
  PROVIDE(getDeviceInfo, device_info);
  PROVIDE(getConstBankAddress, [](u32, u64, u32, u64 *address, u32 *) { return *address = trace->bank, OK; });
#else
  PROVIDE(singleStepWarp, [](u32, u32, u32 w, u32, u64 *moved) { return step(w, moved); });
  PROVIDE(getLoadedFunctionInfo, [](u32 device, u64, auto *into, u32 count) { return loaded_functions(device, 0, into, 0, count); });
#endif
#if SINCE(12, 9)
  PROVIDE(singleStepWarp65, [](u32, u32, u32 w, u32, u64 *moved) { return step(w, moved); });
  PROVIDE(getGridInfo120, grid_info);
  PROVIDE(readWarpState120, warp_state);
  PROVIDE(readAllVirtualReturnAddresses, [](u32 device, u32, u32 w, u32, u64 *callers, u32, u32 *depth, u32 *) {
    return *callers = state(w).caller + shift(device), *depth = state(w).caller != 0, OK;
  });
  PROVIDE(getSupportedDebuggerCapabilities, [](CUDBGCapabilityFlags *flags) { return *flags = CUDBGCapabilityFlags(release.capabilities), OK; });
  PROVIDE(readWarpResources, [](u32, u32, u32, CUDBGWarpResources *into) { return into->sharedMemSize = 2048, into->numRegisters = REGISTERS, OK; });
#endif
  for (u32 slot = release.slots; slot < 256; slot++) table.slots[slot] = []() -> Result { abort(); };
  *api = &table.api;
  return OK;
}
