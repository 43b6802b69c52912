#pragma once

#include <vector>

#include "launcher/cgroups.hpp"
#include "launcher/disk.hpp"

namespace cloche::launcher {

struct Blueprint {
  const Fd& workshop;
  const Fd& zygote_namespace;
  const Fd& launcher;
  const Disks& disks;
  const DiskTemplate& blank_disk;
  const SandboxCgroups& cgroups;
  wire::Limits limits;
  std::uint32_t id_block;
  uid_t host_root_id;
  // The agent's ends.
  const Fd& stream;
  const Fd& kernel_door;
  const Fd& checkpoint_door;
};

// Runs in a child of the launcher, and leaves the agent running as another. Returns the agent's process and its disk.
std::vector<Fd> BuildSandbox(const Blueprint& plan);

}  // namespace cloche::launcher
