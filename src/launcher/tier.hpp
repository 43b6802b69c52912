#pragma once

#include <memory>
#include <string>

#include "base/fd.hpp"
#include "wire/launch.hpp"

namespace cloche::launcher {

// One sandbox, whatever isolates it. No call waits: what takes time is asked about again until it is done.
class Enclosure {
 public:
  virtual ~Enclosure() = default;

  // Throws if the start failed; the enclosure must then be destroyed.
  virtual bool HasStarted() = 0;
  // The server's end of the agent's stream.
  [[nodiscard]] virtual int stream() const = 0;
  virtual void SetLimits(const wire::Limits& limits) = 0;
  // False if the agent must start the kernel itself.
  virtual bool ForkKernel() = 0;
  virtual void AttachCheckpoint(const Fd& file) = 0;
  virtual void SetFrozen(bool frozen) = 0;
  [[nodiscard]] virtual bool IsFrozen() const = 0;
  [[nodiscard]] virtual wire::Usage ReadUsage() const = 0;
  [[nodiscard]] virtual std::int64_t CountOomKills() const = 0;
  // Works in any state. True once nothing is left.
  virtual bool Destroy() = 0;
};

class Tier {
 public:
  virtual ~Tier() = default;

  // Refuses with kUnavailable when the host is short of memory or disk.
  virtual std::unique_ptr<Enclosure> Start(const std::string& id, const wire::Limits& limits,
                                           const std::string& image) = 0;
  // Throws the same refusal for memory alone.
  virtual void CheckMemory() const = 0;
  // Looks after the tier's own processes; call it whenever a child has ended. True while it is getting ready to fork
  // kernels, and should be asked again soon.
  virtual bool Tend() = 0;
};

}  // namespace cloche::launcher
