#pragma once

#include <functional>

#include "base/fd.hpp"
#include "launcher/settings.hpp"

namespace cloche::launcher {

// The server's whole life. It is given its socket to the launcher and the listening socket.
using ServerMain = std::function<void(Fd launcher, Fd listener)>;

struct ServerProcess {
  Fd process;
  Fd socket;
};

// Forks the server, which runs as `id` with no capabilities, and with Settings::records_dir as its whole file system.
ServerProcess StartServer(const Settings& settings, uid_t id, const Fd& listener, const ServerMain& main);

// 0 if the kernel has no Landlock.
int LandlockVersion();

}  // namespace cloche::launcher
