#pragma once

#include "base/fd.hpp"
#include "launcher/settings.hpp"

// The workshop is the small mount namespace that sandboxes and the zygote are built in, so that the host's file system
// is never part of theirs. It holds:
//   /image, /runtime    the image and a copy of the runtime, with the compiled seccomp filter
//   /dev                the devices that a sandbox may have
//   /loop, /proc        for the builder alone
//   /disk, /lower, /root    empty mount points
namespace cloche::launcher {

Fd MakeWorkshop(const Path& image_root, const Path& runtime_dir);
// Moves this process into a private copy of it.
void EnterWorkshop(const Fd& workshop);
// Mounts the runtime and the devices under /root.
void FurnishRoot();

}  // namespace cloche::launcher
