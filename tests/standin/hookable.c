// A stand-in for the driver whose functions can be hooked as the real one's can. It runs no GPU code.
//
// It takes each launch for one of `fill(cells, count)` in 128 threads, whose store is at the offset that
// STANDIN_STORE gives, and logs what that store's check would. So it tests the host's side of `warpstub check` alone.
#include <elf.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef uint64_t Word;
#define PARAMETERS Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j, Word k
#define FUNCTION(name)                                                                  \
  static int body_##name(PARAMETERS);                                                   \
  static int (*pointer_##name)(PARAMETERS) __attribute__((used)) = body_##name;         \
  __asm__(".text\n.globl " #name "\n.type " #name ",@function\n" #name ": jmp *pointer_" #name "(%rip)"); \
  static int body_##name(PARAMETERS)
#define GIVES(name, type, value) FUNCTION(name) { return *(type *)a = (value), 0; }
#define IGNORED(name, status) FUNCTION(name) { return status; }

enum { HEADER = 80, INVALID = 1, NOT_FOUND = 500, CAPTURING_STREAM = 7 };
typedef struct { char name[256]; unsigned section, count, offsets[8], sizes[8]; } Kernel;
static struct { Word start, size; } live[64];
static Word next_address = 0x7e0000000000, records;

#ifndef WITH_DEBUGGER
IGNORED(cuInit, 0)
#endif
IGNORED(cuCtxPushCurrent_v2, 0) IGNORED(cuCtxPopCurrent_v2, 0) IGNORED(cuMemHostRegister_v2, 0)
IGNORED(cuMemcpyHtoDAsync_v2, 0) IGNORED(cuMemsetD32Async, 0) IGNORED(cuStreamCreate, 0) IGNORED(cuStreamDestroy_v2, 0)
IGNORED(cuStreamGetId, 0) IGNORED(cuCtxSynchronize, 0) IGNORED(cuStreamSynchronize, 0) IGNORED(cuCtxGetId, 0)
IGNORED(cuThreadExchangeStreamCaptureMode, 0) IGNORED(cuCtxGetDevice, 0) IGNORED(cuPointerGetAttribute, INVALID)
IGNORED(cuMemCreate, 0) IGNORED(cuMemMap, 0) IGNORED(cuMemSetAccess, 0) GIVES(cuMemAddressReserve, Word, d)
IGNORED(cuKernelGetName, INVALID) IGNORED(cuKernelGetParamInfo, INVALID)
#ifndef OLD
IGNORED(cuKernelGetAttribute, INVALID)
#endif
GIVES(cuDeviceGetCount, int, 1) GIVES(cuDeviceGetAttribute, int, (int)b == 75 ? 9 : 0) GIVES(cuFuncGetAttribute, int, 0)
GIVES(cuFuncGetName, char *, ((Kernel *)b)->name) GIVES(cuMemHostGetDevicePointer_v2, Word, b)

FUNCTION(cuStreamIsCapturing) { return *(int *)b = a == CAPTURING_STREAM, 0; }

FUNCTION(cuMemAlloc_v2) {
  int slot = 0;
  while (live[slot].start) slot++;
  live[slot].start = *(Word *)a = next_address, live[slot].size = b;
  next_address += (b + 511) / 512 * 512;
  return 0;
}

FUNCTION(cuMemGetAddressRange_v2) {
  for (int slot = 0; slot < 64; slot++)
    if (live[slot].start == c) return *(Word *)a = c, *(Word *)b = live[slot].size, 0;
  return NOT_FOUND;
}

IGNORED(cuMemFree_v2, 0)

FUNCTION(cuModuleLoadData) {
  const Elf64_Ehdr *header = (void *)b;
  size_t size = header->e_shoff + header->e_shnum * sizeof(Elf64_Shdr);
  *(void **)a = memcpy(malloc(size), header, size);
  return 0;
}

FUNCTION(cuModuleGetFunction) {
  const Elf64_Ehdr *header = (void *)b;
  const Elf64_Shdr *sections = (void *)(b + header->e_shoff);
  Kernel *kernel = *(Kernel **)a = calloc(1, sizeof(Kernel));
  strcpy(kernel->name, (char *)c);
  for (const Elf64_Shdr *section = sections; section < sections + header->e_shnum; section++) {
    const char *name = (char *)b + sections[header->e_shstrndx].sh_offset + section->sh_name;
    if (strncmp(name, ".nv.info.", 9) || strcmp(name + 9, kernel->name)) continue;
    kernel->section = section->sh_info;
    const uint16_t *record = (void *)(b + section->sh_offset), *end = record + section->sh_size / 2;
    for (; record < end; record += 2 + ((*record & 0xff) == 4 ? record[1] / 2 : 0))
      if (*record == 0x1704) kernel->count++, kernel->offsets[record[4]] = record[5], kernel->sizes[record[4]] = record[7] >> 2;
  }
  return kernel->section ? 0 : NOT_FOUND;
}

FUNCTION(cuFuncGetParamInfo) {
  const Kernel *kernel = (void *)a;
  return b < kernel->count ? *(Word *)c = kernel->offsets[b], *(Word *)d = kernel->sizes[b], 0 : INVALID;
}

FUNCTION(cuLaunchKernel) {
  const Kernel *kernel = (void *)a;
  char **values = (void *)j;
  if (kernel->count < 3 || !*(Word *)values[2]) return 0;
  const Word cells = *(Word *)values[0], *header = (Word *)values[2], *allocation = header + HEADER / 8;
  const int is_freed = allocation[2] >> 32 != 0, thread = is_freed ? 0 : (allocation[1] - cells) / 4;
  if (!is_freed && cells + 4 * *(int *)values[1] <= allocation[1]) return 0;
  uint32_t *record = (uint32_t *)header[1] + 36 * records++;
  *(Word *)record = cells + 4 * thread;
  record[4] = kernel->section, record[5] = strtol(getenv("STANDIN_STORE"), NULL, 16) / 16 << 14 | 3 << 2 | 1;
  record[6] = header[4] >> 32, record[7] = 1 << thread % 32, record[11] = thread;
  memcpy(record + 14, allocation, 24);
  record[2] = 1;
  return 0;
}
