// The stand-in's runtime reaches its debugger interface through a socket that is named after the worker process.
#pragma once
#include <sys/socket.h>
#include <sys/un.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>

// The first two are answered with one byte when acknowledged, and the third when the kernel has finished.
enum Message : char { LOAD_MODULE = 'm', LOAD_FUNCTIONS = 'f', UNLOAD_MODULE = 'u', LAUNCH = 'l', ATTACHED = 'a' };

// With `hang` or `fault`, warp 5 never comes to the first barrier.
inline const char *fate() { return getenv("CUDA_STANDIN_FATE") ?: ""; }

extern "C" uint32_t cudbgApiClientPid;

inline sockaddr_un link_address() {
  sockaddr_un address{AF_UNIX, {}};
  snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "warpstub-standin-%u", cudbgApiClientPid);
  return address;
}
