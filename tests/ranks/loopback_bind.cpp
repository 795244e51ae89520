// A library for LD_PRELOAD that turns a bind() to every interface into one to loopback. Open MPI's
// mpirun listens on every interface, whatever oob_tcp_if_include says.

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

namespace {

int call_bind(int descriptor, const void* address, socklen_t size) {
  return static_cast<int>(syscall(SYS_bind, descriptor, address, size));
}

}  // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's names are reserved.
extern "C" int bind(int descriptor, const sockaddr* address, socklen_t size) noexcept {
  if (size >= sizeof(sockaddr_in) && address->sa_family == AF_INET) {
    sockaddr_in ipv4;
    std::memcpy(&ipv4, address, sizeof(ipv4));
    if (ipv4.sin_addr.s_addr == htonl(INADDR_ANY)) ipv4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    return call_bind(descriptor, &ipv4, sizeof(ipv4));
  }
  if (size >= sizeof(sockaddr_in6) && address->sa_family == AF_INET6) {
    sockaddr_in6 ipv6;
    std::memcpy(&ipv6, address, sizeof(ipv6));
    if (IN6_IS_ADDR_UNSPECIFIED(&ipv6.sin6_addr)) ipv6.sin6_addr = in6addr_loopback;
    return call_bind(descriptor, &ipv6, sizeof(ipv6));
  }
  return call_bind(descriptor, address, size);
}
