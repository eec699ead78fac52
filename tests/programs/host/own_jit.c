// Registers code with the debugger as a just-in-time compiler does. The argument is jitted.c, built to be at 0x7000000.
#include <elf.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct entry {
  struct entry *next, *previous;
  const char *object;
  uint64_t size;
};

struct {
  uint32_t version, action;
  struct entry *changed, *first;
} __jit_debug_descriptor = {1};

__attribute__((noinline)) void __jit_debug_register_code(void) { __asm__ volatile(""); }

int main(int count, char **arguments) {
  static char object[1 << 16];
  static struct entry entry = {.object = object};
  entry.size = read(open(arguments[count - 1], O_RDONLY), object, sizeof object);
  Elf64_Ehdr *header = (Elf64_Ehdr *)object;
  mmap((void *)0x7000000, 1 << 16, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  for (Elf64_Phdr *part = (Elf64_Phdr *)(object + header->e_phoff); header->e_phnum && part->p_type == PT_LOAD; part++)
    memcpy((void *)part->p_vaddr, object + part->p_offset, part->p_filesz);

  __jit_debug_descriptor.changed = __jit_debug_descriptor.first = &entry;
  __jit_debug_descriptor.action = 1;
  __jit_debug_register_code();
  printf("result %d\n", ((int (*)(int))header->e_entry)(20));
  return 0;
}
