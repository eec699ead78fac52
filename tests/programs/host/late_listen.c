// Preloaded, it widens the moment in which a socket's file exists and connections to it are refused.
#include <sys/syscall.h>
#include <unistd.h>

int listen(int socket, int backlog) {
  sleep(2);
  return syscall(SYS_listen, socket, backlog);
}
