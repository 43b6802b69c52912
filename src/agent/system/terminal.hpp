#pragma once

#include <sys/ioctl.h>

#include "base/fd.hpp"

namespace cloche::agent {

struct Terminal {
  Fd master;
  Fd slave;
};

Terminal OpenTerminal(const winsize& size);
void Resize(int terminal, const winsize& size);

}  // namespace cloche::agent
