#include "launcher/native.hpp"

#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <map>
#include <optional>

#include "base/packet.hpp"
#include "base/text.hpp"
#include "launcher/native_builder.hpp"
#include "launcher/process.hpp"
#include "launcher/user_namespace.hpp"
#include "launcher/workshop.hpp"
#include "launcher/zygote.hpp"

namespace cloche::launcher {
namespace {

// What the sandboxes of an instance are built from.
struct Shared {
  Shared(const Settings& settings, IdLease& ids)
      : lease(ids),
        cgroups(ids, settings.waivers),
        disks(settings.disk_dir),
        workshop(MakeWorkshop(settings.image / "rootfs", settings.runtime_dir)),
        zygote_namespace(MakeZygoteNamespace(ids)) {
    if (settings.zygote) zygote.emplace(workshop, zygote_namespace, ids.zygote_id());
  }

  IdLease& lease;
  InstanceCgroups cgroups;
  Disks disks;
  Fd workshop;
  Fd zygote_namespace;
  Fd launcher = OpenProcess(::getpid());
  std::optional<Zygote> zygote;
};

void SetOption(const Fd& socket, int option, int value) {
  Sys("set a socket option", [&] { return ::setsockopt(socket.get(), SOL_SOCKET, option, &value, sizeof value); });
}

class NativeSandbox final : public Enclosure {
 public:
  NativeSandbox(Shared& shared, const std::string& id)
      : shared_(shared), cgroups_(shared.cgroups, id), id_block_(shared.lease.TakeBlock()) {}
  NativeSandbox(const NativeSandbox&) = delete;
  NativeSandbox& operator=(const NativeSandbox&) = delete;
  ~NativeSandbox() override { shared_.lease.ReturnBlock(id_block_); }

  void Build(const wire::Limits& limits, const Fd& workshop) {
    has_zygote_ = shared_.zygote && &workshop == &shared_.workshop;
    constexpr int kStreamBuffer = 1 << 20;
    Fd agent_stream;
    Fd agent_door;
    Fd agent_checkpoint_door;
    std::tie(checkpoint_door_, agent_checkpoint_door) = MakeSocketPair(SOCK_SEQPACKET);
    std::tie(stream_, agent_stream) = MakeSocketPair(SOCK_STREAM);
    std::tie(door_, agent_door) = MakeSocketPair(SOCK_SEQPACKET);
    SetOption(stream_, SO_SNDBUFFORCE, kStreamBuffer);
    SetOption(agent_stream, SO_SNDBUFFORCE, kStreamBuffer);
    SetOption(agent_door, SO_PASSCRED, 1);
    for (const Fd* door : {&door_, &checkpoint_door_}) {
      Sys("make a door one-way", [&] { return ::shutdown(door->get(), SHUT_RD); });
    }
    const Blueprint plan{workshop,
                         shared_.zygote_namespace,
                         shared_.launcher,
                         shared_.disks,
                         shared_.disks.TemplateFor(limits.disk_mb),
                         cgroups_,
                         limits,
                         id_block_,
                         shared_.lease.HostId(id_block_),
                         agent_stream,
                         agent_door,
                         agent_checkpoint_door};
    builder_.emplace([&](int&) { return BuildSandbox(plan); });
  }

  bool HasStarted() override {
    if (!builder_) return true;
    if (!HasExited(builder_->process())) return false;
    std::vector<Fd> made = builder_->Finish();
    agent_ = std::move(made.at(0));
    disk_ = std::move(made.at(1));
    builder_.reset();
    return true;
  }

  [[nodiscard]] int stream() const override { return stream_.get(); }
  void SetLimits(const wire::Limits& limits) override { cgroups_.SetLimits(limits); }
  bool ForkKernel() override { return has_zygote_ && shared_.zygote->Fork(agent_, door_, cgroups_.OpenLeaf("work")); }
  void AttachCheckpoint(const Fd& file) override {
    struct stat state{};
    if (::fstat(file.get(), &state) != 0 || !S_ISREG(state.st_mode) ||
        (::fcntl(file.get(), F_GETFL) & (O_ACCMODE | O_PATH)) != O_RDONLY) {
      throw Error(Code::kInvalidArgument, "a checkpoint must be a file that is open for reading only");
    }
    // Opened anew, or one fork could change the flags that its siblings read with.
    const Fd own = Open("/proc/self/fd/" + std::to_string(file.get()), O_RDONLY);
    const std::array fds{own.get()};
    if (!SendPacket(checkpoint_door_.get(), BytesOf('c'), fds, MSG_DONTWAIT)) ThrowErrno("hand over a checkpoint");
  }
  void SetFrozen(bool frozen) override { cgroups_.SetFrozen(frozen); }
  [[nodiscard]] bool IsFrozen() const override { return cgroups_.IsFrozen(); }
  [[nodiscard]] std::int64_t CountOomKills() const override { return cgroups_.CountOomKills(); }

  [[nodiscard]] wire::Usage ReadUsage() const override {
    wire::Usage usage;
    cgroups_.ReadUsage(usage);
    ReadDiskUsage(disk_, usage);
    return usage;
  }

  bool Destroy() override {
    if (builder_) {
      Kill(builder_->process());
      if (!HasExited(builder_->process())) return false;
      builder_.reset();
    }
    if (!agent_) {
      cgroups_.KillAll();
      return cgroups_.Remove();
    }
    if (disk_) {
      // Let go first, so that the unmount is the dying sandbox's work and does not hold up the launcher.
      AbandonDisk(disk_);
      disk_ = Fd();
      // The kernel ends every process of a PID namespace with its first.
      Kill(agent_);
      cgroups_.Release();
    }
    return HasExited(agent_) && cgroups_.Remove();
  }

 private:
  Shared& shared_;
  SandboxCgroups cgroups_;
  std::uint32_t id_block_;
  bool has_zygote_ = false;
  std::optional<Job> builder_;
  Fd stream_;
  Fd door_;
  Fd checkpoint_door_;
  Fd agent_;
  Fd disk_;
};

class NativeTier final : public Tier {
 public:
  NativeTier(const Settings& settings, IdLease& lease) : settings_(settings), shared_(settings, lease) {}

  std::unique_ptr<Enclosure> Start(const std::string& id, const wire::Limits& limits,
                                   const std::string& image) override {
    CheckMemory();
    Admit("disk", shared_.disks.FreeBytes(), settings_.disk_reserve_mb);
    auto sandbox = std::make_unique<NativeSandbox>(shared_, id);
    sandbox->Build(limits, WorkshopFor(image));
    return sandbox;
  }

  void CheckMemory() const override {
    Admit("memory", AvailableMemory(shared_.cgroups.started_in()), settings_.memory_reserve_mb);
  }

  bool Tend() override { return shared_.zygote && shared_.zygote->Tend(); }

 private:
  const Fd& WorkshopFor(const std::string& image) {
    if (image == settings_.image.filename()) return shared_.workshop;
    const bool is_a_name = !image.empty() && !image.starts_with('.') && !image.contains('/');
    for (const Path& folder : {settings_.image.parent_path(), settings_.image_dir}) {
      const Path root = folder / image / "rootfs";
      if (!is_a_name || !std::filesystem::exists(root)) continue;
      Fd& workshop = older_workshops_[image];
      if (!workshop) workshop = MakeWorkshop(root, settings_.runtime_dir);
      return workshop;
    }
    throw Error(
        Code::kFailedPrecondition,
        "the checkpoint needs the image " + Quoted(image) +
            ", which is gone. Put it back, or restore the files without the variables by the option 'any_image'");
  }

  // Limits are ceilings that few sandboxes reach, so admission goes by what is really in use.
  static void Admit(std::string_view resource, std::int64_t free_bytes, std::int64_t reserve_mb) {
    if (free_bytes >> 20 >= reserve_mb) return;
    throw Error(Code::kUnavailable, fmt::format("the host is short of {0}: {1} MB are free, and {0}_reserve_mb is {2}",
                                                resource, free_bytes >> 20, reserve_mb));
  }

  Settings settings_;
  Shared shared_;
  std::map<std::string, Fd> older_workshops_;
};

}  // namespace

std::unique_ptr<Tier> MakeNativeTier(const Settings& settings, IdLease& lease) {
  return std::make_unique<NativeTier>(settings, lease);
}

}  // namespace cloche::launcher
