// How the program's side of the stand-in reaches the debugger's: a socket named after the worker process.
#pragma once
#include <sys/socket.h>
#include <sys/un.h>

#include <cstdint>
#include <cstdio>

// Each is answered with one byte: the first two when acknowledged, the last when the kernel has finished.
enum Message : char { LOAD_MODULE = 'm', LOAD_FUNCTIONS = 'f', LAUNCH = 'l' };

extern "C" uint32_t cudbgApiClientPid;

inline sockaddr_un link_address() {
  sockaddr_un address{AF_UNIX, {}};
  snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "warpstub-standin-%u", cudbgApiClientPid);
  return address;
}
