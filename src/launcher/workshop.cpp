#include "launcher/workshop.hpp"

#include <sched.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <array>

#include "base/error.hpp"
#include "confine/filter.hpp"
#include "launcher/mounts.hpp"
#include "launcher/process.hpp"
#include "wire/agent_start.hpp"

namespace cloche::launcher {
namespace {

namespace fs = std::filesystem;

struct Device {
  const char* path;
  unsigned major;
  unsigned minor;
  mode_t mode;
};

constexpr auto kDevices = std::to_array<Device>({{"dev/null", 1, 3, 0666},
                                                 {"dev/zero", 1, 5, 0666},
                                                 {"dev/full", 1, 7, 0666},
                                                 {"dev/random", 1, 8, 0666},
                                                 {"dev/urandom", 1, 9, 0666},
                                                 {"dev/tty", 5, 0, 0666},
                                                 {"loop/control", 10, 237, 0600}});

void MakeDevices() {
  for (const Device& device : kDevices) {
    Sys(std::string("create ") + device.path,
        [&] { return ::mknod(device.path, S_IFCHR | device.mode, makedev(device.major, device.minor)); });
  }
  fs::create_symlink("/proc/self/fd", "dev/fd");
  fs::create_symlink("/proc/self/fd/0", "dev/stdin");
  fs::create_symlink("/proc/self/fd/1", "dev/stdout");
  fs::create_symlink("/proc/self/fd/2", "dev/stderr");
  fs::create_symlink("pts/ptmx", "dev/ptmx");
}

// A copy, so that a rebuild or an upgrade cannot change a running instance, whatever the checkout's modes are.
void CopyRuntime(const Path& source) {
  fs::copy(source, "runtime", fs::copy_options::recursive);
  WriteAll(Open("runtime" / Path(wire::kFilterPath).filename(), O_WRONLY | O_CREAT, 0644).get(),
           confine::CompileFilter());
  for (const auto& entry : fs::recursive_directory_iterator("runtime")) {
    const bool executable = (entry.status().permissions() & fs::perms::owner_exec) != fs::perms::none;
    fs::permissions(entry.path(), fs::perms(executable ? 0755 : 0644));
  }
}

}  // namespace

Fd MakeWorkshop(const Path& image_root, const Path& runtime_dir) {
  Job job([&](int&) {
    ::umask(0);
    Sys("create a mount namespace", [] { return ::unshare(CLONE_NEWNS); });
    Mount("none", "/", nullptr, MS_REC | MS_PRIVATE);
    const Fd image = CopyMount(image_root, kReadOnlyFiles);
    // Any folder would do as the mount point, and the image's is known to exist.
    Mount("tmpfs", image_root, "tmpfs", MS_NOSUID, "mode=0755");
    fs::current_path(image_root);
    for (const char* name : {"image", "runtime", "dev", "dev/pts", "dev/shm", "proc", "disk", "lower", "root"}) {
      MakeFolder(name, 0755);
    }
    MakeFolder("loop", 0700);
    MakeDevices();
    CopyRuntime(runtime_dir);
    Attach(image, "image");
    Mount("proc", "proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC);
    PivotInto(".");
    std::vector<Fd> made;
    made.push_back(Open("/proc/self/ns/mnt", O_RDONLY));
    return made;
  });
  return std::move(job.Finish().at(0));
}

void EnterWorkshop(const Fd& workshop) {
  Sys("enter the workshop", [&] { return ::setns(workshop.get(), CLONE_NEWNS); });
  Sys("copy the workshop", [] { return ::unshare(CLONE_NEWNS); });
}

void FurnishRoot() {
  Bind("/runtime", std::string("/root") + wire::kRuntimeDir, kReadOnlyFiles);
  Bind("/dev", "/root/dev", MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC);
}

}  // namespace cloche::launcher
