// This is the stand-in's debugger interface. It moves warps through the trace as the real driver was seen to move them.
#include <elf.h>
#include <unistd.h>

#include <array>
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
enum Result : u32 { OK, INVALID = 8, INVALID_WARP = 0xd, SUSPENDED = 0xf, RUNNING = 0x10, NO_EVENT = 0x16 };
constexpr u32 SM = 124, ALL_LANES = ~0u;
constexpr u64 MODULE = 0x1234;
constexpr u32 DOOMED_WARP = 5, DOOMED_STATE = 12, ILLEGAL_ADDRESS = 14;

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
std::vector<std::array<u64, 2>> functions;
std::deque<std::string> events;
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

void announce(std::string event) {
  events.push_back(event);
  callback(callback_data);
}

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

void run(u64 mask, u64 target) {
  for (Warp &warp : warps) warp.is_trapped = false;
  for (bool moved = true; moved;) {
    moved = false;
    for (u32 w = 0; w < WARPS; w++) {
      if (!(mask >> w & 1) || !is_live(w) || warps[w].is_trapped) continue;
      if (!warps[w].was_reported && (has_breakpoint(state(w).pc) || state(w).pc == target))
        warps[w].is_trapped = warps[w].was_reported = moved = true;
      else
        moved |= advance(w);
    }
  }
}

void run_freely() {
  run(~0ull, 0);
  is_suspended = mask_of([](u32 w) { return warps[w].is_trapped || has_fault(w); });
  if (is_suspended) announce(pack(u32(0xe), u64(1), u64(0)));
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
      if (message == LOAD_MODULE) announce(pack(u32(1), device, u64(1), MODULE, u64(image.size()), MODULE));
      if (message == UNLOAD_MODULE) announce(pack(u32(0xc), device, u64(1), MODULE, u64(image.size()), MODULE));
      if (message == LOAD_FUNCTIONS) announce(pack(u32(0xd), device, u32(functions.size()), u64(1), MODULE));
    }
    if (message == ATTACHED) announce(pack(u32(0xa)));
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

Result next_event(u32 queue, char *event) {
  if (queue != 0 || events.empty()) return NO_EVENT;
  give(event, events.front());
  events.pop_front();
  return OK;
}

Result step(u32, u32, u32 w, u32, u32, u32, u64 *moved) {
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

Result warp_state(u32 device, u32, u32 w, char *into) {
  if (!is_live(w)) return INVALID_WARP;
  std::string bytes = pack(u64(1), u64(0), u32(0), u32(0), u32(0), ALL_LANES, ALL_LANES, u32(0));
  for (u32 lane = 0; lane < LANES; lane++) bytes += pack(state(w).pc + shift(device), w * LANES + lane, u32(0), u32(0), u32(0));
  return give(into, bytes);
}

Result device_info_sizes(u32, u32 *sizes) {
  // The buffer, then 33 sizes each for devices, SMs, warps and lanes. The attributes are active SMs, exception and error PC.
  sizes[0] = 8192, sizes[1] = 8, sizes[3] = 32, sizes[34] = 20, sizes[67] = 44, sizes[70] = 4, sizes[71] = 8, sizes[100] = 8;
  return OK;
}

Result device_info(u32 device, u32, char *into, u32, u32 *used) {
  if (!is_suspended) return RUNNING;
  u64 valid = mask_of(is_live), trapped = mask_of([](u32 w) { return warps[w].is_trapped; });
  std::string bytes = pack(u32(0), u32(2), u64(0), u64(valid != 0) << (SM - 64), u64(0), u64(0));
  if (valid) bytes += pack(valid, trapped, u32(0));
  for (u32 w = 0; w < WARPS; w++) {
    if (!is_live(w)) continue;
    bytes += pack(u64(1), u32(0), u32(0), u32(0), w * LANES, u32(0), u32(0), ALL_LANES, ALL_LANES, u32(12 * has_fault(w)));
    if (has_fault(w)) bytes += pack(ILLEGAL_ADDRESS, state(w).pc);
    for (u32 lane = 0; lane < LANES; lane++) bytes += pack(state(w).pc + shift(device));
  }
  *used = bytes.size();
  return give(into, bytes);
}

Result loaded_functions(u32 device, u64, u64 *into, u32 first, u32 count) {
  for (u32 i = first; i < first + count; i++) *into++ = functions[i][0], *into++ = functions[i][1] + shift(device);
  return OK;
}

Result return_addresses(u32 device, u32, u32 w, u32, u64 *callers, u32, u32 *depth, u32 *) {
  *callers = state(w).caller + shift(device), *depth = state(w).caller != 0;
  return OK;
}

Result fetch(const Memory &memory, u64 address, char *into, u32 size) { return memory.read(address, into, size) ? OK : INVALID; }

Result store(Memory &memory, u64 address, const char *bytes, u32 size) {
  if (!memory.count(address)) return INVALID;
  memory.write(address, std::string(bytes, size));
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

void *table[148];

// Puts a function into its slot, under the lock.
template <int Slot, typename... Arguments> void provide(Result (*function)(Arguments...)) {
  static auto provided = function;
  table[Slot] = (void *)+[](Arguments... arguments) {
    std::lock_guard guard(lock);
    return provided(arguments...);
  };
}
}  // namespace

extern "C" Result cudbgGetAPIVersion(u32 *major, u32 *minor, u32 *revision) {
  *major = 13, *minor = 0, *revision = 163;
  return OK;
}

extern "C" Result cudbgGetAPI(u32, u32, u32, void ***api) {
  for (void *&slot : table) slot = (void *)+[] { return u32(0x2e); };
  provide<0>(initialize);
  provide<1>(+[] { return OK; });
  provide<2>(+[](u32) { return std::exchange(is_suspended, true) ? SUSPENDED : OK; });
  provide<3>(+[](u32 device) { return device + 1 == device_count() && std::exchange(is_suspended, false) && is_launched ? run_freely(), OK : OK; });
  provide<10>(+[](u32, u32, u64 *mask) { return *mask = mask_of([](u32 w) { return warps[w].is_trapped; }), OK; });
  provide<11>(+[](u32, u32, u64 *mask) { return *mask = mask_of(is_live), OK; });
  provide<17>(+[](u32, u32, u32, u64 at, char *into, u32 size) { return fetch(global, trace->bank + at, into, size); });
  provide<18>(+[](u32, u32, u32, u64 at, char *into, u32 size) { return fetch(shared, at, into, size); });
  provide<26>(+[](u32, u32, u32, u64 at, const char *bytes, u32 size) { return store(shared, at, bytes, size); });
  provide<28>(+[](u32, u32, u32 w, u32 lane, u32 index, u32 value) { return registers(w, lane)[index] = value, OK; });
  provide<34>(+[](u32, char *text, u32) { return give(text, "sm_90"); });
  provide<35>(+[](u32 *count) { return *count = device_count(), OK; });
  provide<36>(+[](u32, u32 *count) { return *count = 132, OK; });
  provide<37>(+[](u32, u32 *count) { return *count = 64, OK; });
  provide<44>(+[](void (*function)(void *), void *data) { return callback = function, callback_data = data, OK; });
  provide<60>(+[](u32, u64 address) { return breakpoints.insert(address), OK; });
  provide<61>(+[](u32, u64 address) { return breakpoints.erase(address), OK; });
  provide<79>(+[] { return events.empty() && std::exchange(program_waits, false) ? answer_program(), OK : OK; });
  provide<89>(+[](u32) { return OK; });
  provide<94>(next_event);
  provide<95>(+[](u32, u64, u32 is_relocated, char *into, u64) { return give(into, is_relocated ? relocated : image); });
  provide<96>(run_until);
  provide<98>(+[](u32, u32, u32 w, u32 lane, u32, u32 count, u32 *into) { return memcpy(into, registers(w, lane), 4 * count), OK; });
  provide<99>(+[](u32, u32, u32, u32, u64 at, char *into, u32 size) { return fetch(global, at, into, size); });
  provide<100>(+[](u32, u32, u32, u32, u64 at, const char *bytes, u32 size) { return store(global, at, bytes, size); });
  provide<101>(+[](u64 at, char *into, u32 size) { return fetch(global, at, into, size); });
  provide<102>(+[](u64 at, const char *bytes, u32 size) { return store(global, at, bytes, size); });
  provide<111>(+[](u32, char *text, u32) { return give(text, "Stand-in"); });
  provide<126>(loaded_functions);
  provide<127>(write_dump);
  provide<129>(device_info_sizes);
  provide<130>(device_info);
  provide<131>(+[](u32, u64, u32, u64 *address, u32 *) { return *address = trace->bank, OK; });
  provide<132>(step);
  provide<133>(return_addresses);
  provide<137>(+[](u32 device, u64, u64 *into) { return give(into, trace->grid), into[5] += shift(device), OK; });
  provide<141>(+[](u32, u32, u32, u32 *resources) { return resources[0] = 2048, resources[1] = REGISTERS, OK; });
  provide<143>(warp_state);
  *api = table;
  return OK;
}
