#include "base/packet.hpp"

#include <sys/socket.h>

#include <cerrno>
#include <cstring>

namespace cloche {
namespace {

struct Ancillary {
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMaxPacketFds * sizeof(int)) + CMSG_SPACE(sizeof(ucred))> bytes{};
};

void TakeFds(cmsghdr& header, Packet& packet) noexcept {
  const std::size_t count = (header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
  for (std::size_t index = 0; index < count; ++index) {
    int number = -1;
    std::memcpy(&number, CMSG_DATA(&header) + (index * sizeof(int)), sizeof(int));
    Fd fd(number);
    if (packet.fd_count < kMaxPacketFds) packet.fds[packet.fd_count++] = std::move(fd);
  }
}

}  // namespace

bool SendPacket(int socket, std::span<const std::byte> bytes, std::span<const int> fds, int flags) noexcept {
  if (fds.size() > kMaxPacketFds) {
    errno = EMSGSIZE;
    return false;
  }
  iovec content{const_cast<std::byte*>(bytes.data()), bytes.size()};
  Ancillary ancillary;
  msghdr message{.msg_iov = &content, .msg_iovlen = 1};
  if (!fds.empty()) {
    message.msg_control = ancillary.bytes.data();
    message.msg_controllen = CMSG_SPACE(fds.size_bytes());
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    header->cmsg_len = CMSG_LEN(fds.size_bytes());
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(header), fds.data(), fds.size_bytes());
  }
  return TEMP_FAILURE_RETRY(::sendmsg(socket, &message, flags | MSG_NOSIGNAL)) >= 0;
}

Packet ReceivePacket(int socket, std::span<std::byte> bytes, int flags) noexcept {
  iovec content{bytes.data(), bytes.size()};
  Ancillary ancillary;
  msghdr message{.msg_iov = &content,
                 .msg_iovlen = 1,
                 .msg_control = ancillary.bytes.data(),
                 .msg_controllen = ancillary.bytes.size()};
  Packet packet;
  packet.size = TEMP_FAILURE_RETRY(::recvmsg(socket, &message, flags | MSG_CMSG_CLOEXEC));
  if (packet.size < 0) return packet;
  for (cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr; header = CMSG_NXTHDR(&message, header)) {
    if (header->cmsg_level != SOL_SOCKET) continue;
    if (header->cmsg_type == SCM_RIGHTS) TakeFds(*header, packet);
    if (header->cmsg_type == SCM_CREDENTIALS) {
      ucred credentials{};
      std::memcpy(&credentials, CMSG_DATA(header), sizeof credentials);
      packet.sender = credentials.pid;
    }
  }
  if ((message.msg_flags & MSG_TRUNC) != 0) {
    packet.size = -1;
    errno = EMSGSIZE;
  }
  return packet;
}

}  // namespace cloche
