#pragma once

#include <sys/mount.h>

#include <string>

#include "base/fd.hpp"

// Every caller is in a mount namespace of its own.
namespace cloche::launcher {

inline constexpr unsigned kNoDevicesOrSetuid = MOUNT_ATTR_NODEV | MOUNT_ATTR_NOSUID;
inline constexpr unsigned kReadOnlyFiles = MOUNT_ATTR_RDONLY | kNoDevicesOrSetuid;

void Mount(const std::string& source, const std::string& target, const char* type, unsigned long flags,
           const std::string& options = "");
// A copy of one mount that is attached nowhere yet. With a user namespace, the owners of its files are that one's ids.
Fd CopyMount(const std::string& source, unsigned attributes, int user_namespace = -1);
void Attach(const Fd& mount, const std::string& target);
void Bind(const std::string& source, const std::string& target, unsigned attributes);
void MakeFolder(const std::string& path, mode_t mode, uid_t owner = 0);
// Makes a mount the root and lets go of everything outside it.
void PivotInto(const std::string& root);

}  // namespace cloche::launcher
