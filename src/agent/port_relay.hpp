#pragma once

#include "agent/core/channel.hpp"

namespace cloche::agent {

// net.connect: joins the channel to a TCP port on the sandbox's loopback device.
Reply RelayToPort(Channel& channel, const Fields& request);

}  // namespace cloche::agent
