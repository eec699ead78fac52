// A trace is lines of a keyword and hexadecimal fields:
//   symbol NAME ADDRESS           where a function or variable was loaded
//   grid BYTES                    the launch's CUDBGGridInfo
//   bank ADDRESS                  where constant bank 0 is
//   state WARP PC CALLER BYTES    a warp after one more instruction, with 32 registers for each lane
//   global|shared ADDRESS BYTES   what that instruction wrote; before any state, what was there at the start
#pragma once
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <map>
#include <string>
#include <vector>

constexpr int WARPS = 8, LANES = 32, REGISTERS = 32;

// This holds only the bytes that have been written.
struct Memory : std::map<uint64_t, char> {
  void write(uint64_t address, const std::string &bytes) {
    for (char byte : bytes) (*this)[address++] = byte;
  }
  bool read(uint64_t address, void *into, size_t size) const {
    for (size_t i = 0; i < size; i++) {
      auto found = find(address + i);
      if (found == end()) return false;
      static_cast<char *>(into)[i] = found->second;
    }
    return true;
  }
};

struct State {
  uint64_t pc, caller;
  std::string registers;
  Memory global, shared;
};

struct Trace {
  std::map<std::string, uint64_t> symbols;
  std::string grid;
  uint64_t bank = 0;
  State start{};
  std::vector<State> warps[WARPS];

  static std::string bytes(std::istream &in) {
    std::string digits, bytes;
    in >> digits;
    auto value = [](char digit) { return digit <= '9' ? digit - '0' : digit - 'a' + 10; };
    for (size_t i = 0; i + 1 < digits.size(); i += 2) bytes += char(value(digits[i]) << 4 | value(digits[i + 1]));
    return bytes;
  }

  Trace() {
    std::ifstream in(getenv("CUDA_STANDIN_TRACE"));
    State *last = &start;
    std::string keyword, name;
    for (uint64_t number; in >> std::hex >> keyword;) {
      if (keyword == "symbol") in >> name >> symbols[name];
      if (keyword == "grid") grid = bytes(in);
      if (keyword == "bank") in >> bank;
      if (keyword == "state") {
        in >> number;
        last = &warps[number].emplace_back();
        in >> last->pc >> last->caller;
        last->registers = bytes(in);
      }
      if (keyword == "global" && in >> number) last->global.write(number, bytes(in));
      if (keyword == "shared" && in >> number) last->shared.write(number, bytes(in));
    }
  }

  // The kernel's first argument.
  uint64_t allocation() const {
    uint64_t address = 0;
    start.global.read(bank + 0x210, &address, 8);
    return address;
  }
};
