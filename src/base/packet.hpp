#pragma once

#include <sys/types.h>

#include <array>
#include <cstddef>
#include <span>

#include "base/fd.hpp"

// Datagrams with descriptors, over a SOCK_SEQPACKET socket. Nothing here allocates, so a child may call it after fork.
namespace cloche {

inline constexpr std::size_t kMaxPacketFds = 16;

struct Packet {
  // 0 when the peer has gone, -1 on failure (see errno). A packet that did not fit is EMSGSIZE.
  ssize_t size = -1;
  std::array<Fd, kMaxPacketFds> fds;
  std::size_t fd_count = 0;
  // Known if the socket has SO_PASSCRED.
  pid_t sender = 0;
};

[[nodiscard]] bool SendPacket(int socket, std::span<const std::byte> bytes, std::span<const int> fds = {},
                              int flags = 0) noexcept;
Packet ReceivePacket(int socket, std::span<std::byte> bytes, int flags = 0) noexcept;

template <typename T>
std::span<const std::byte> BytesOf(const T& value) noexcept {
  return std::as_bytes(std::span(&value, 1));
}

template <typename T>
std::span<std::byte> WritableBytesOf(T& value) noexcept {
  return std::as_writable_bytes(std::span(&value, 1));
}

}  // namespace cloche
