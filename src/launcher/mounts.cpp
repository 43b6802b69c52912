#include "launcher/mounts.hpp"

#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/error.hpp"

namespace cloche::launcher {

void Mount(const std::string& source, const std::string& target, const char* type, unsigned long flags,
           const std::string& options) {
  Sys("mount " + source + " on " + target,
      [&] { return ::mount(source.c_str(), target.c_str(), type, flags, options.c_str()); });
}

Fd CopyMount(const std::string& source, unsigned attributes, int user_namespace) {
  Fd copy(Sys("copy the mount " + source,
              [&] { return ::open_tree(AT_FDCWD, source.c_str(), OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC); }));
  mount_attr change{.attr_set = attributes};
  if (user_namespace >= 0) {
    change.attr_set |= MOUNT_ATTR_IDMAP;
    change.userns_fd = user_namespace;
  }
  Sys((user_namespace >= 0 ? "make an idmapped mount of " : "restrict the mount ") + source,
      [&] { return ::mount_setattr(copy.get(), "", AT_EMPTY_PATH, &change, sizeof change); });
  return copy;
}

void Attach(const Fd& mount, const std::string& target) {
  Sys("attach a mount on " + target,
      [&] { return ::move_mount(mount.get(), "", AT_FDCWD, target.c_str(), MOVE_MOUNT_F_EMPTY_PATH); });
}

void Bind(const std::string& source, const std::string& target, unsigned attributes) {
  Attach(CopyMount(source, attributes), target);
}

void MakeFolder(const std::string& path, mode_t mode, uid_t owner) {
  Sys("create " + path, [&] { return ::mkdir(path.c_str(), mode); });
  Sys("set the mode of " + path, [&] { return ::chmod(path.c_str(), mode); });
  Sys("set the owner of " + path, [&] { return ::chown(path.c_str(), owner, owner); });
}

void PivotInto(const std::string& root) {
  Sys("enter " + root, [&] { return ::chdir(root.c_str()); });
  Sys("change the root", [] { return ::syscall(SYS_pivot_root, ".", "."); });
  Sys("detach the old root", [] { return ::umount2(".", MNT_DETACH); });
  Sys("enter the new root", [] { return ::chdir("/"); });
}

}  // namespace cloche::launcher
