#include "agent/run/offspring.hpp"

#include <csignal>
#include <ctime>
#include <map>

#include "base/fd.hpp"
#include "base/text.hpp"

namespace cloche::agent {

Epoch Epoch::Now() {
  static const Fd kLoadAverage(::open("/proc/loadavg", O_RDONLY | O_CLOEXEC));
  const std::string text = Reread(kLoadAverage.get());
  const auto last_pid = ParseNumber<pid_t>(Trim(std::string_view(text).substr(text.rfind(' ') + 1)));
  timespec now{};
  ::clock_gettime(CLOCK_BOOTTIME, &now);
  return {.tick = (now.tv_sec * TicksPerSecond()) + (now.tv_nsec * TicksPerSecond() / 1'000'000'000),
          .last_pid = last_pid.value_or(0)};
}

std::vector<ProcessStat> OffspringAmong(const std::vector<ProcessStat>& processes, pid_t kernel, const Epoch& since) {
  std::multimap<pid_t, ProcessStat> new_by_parent;
  for (const ProcessStat& process : processes) {
    const bool is_new = process.started > since.tick || (process.started == since.tick && process.pid > since.last_pid);
    if (!is_new || process.pid == kernel) continue;
    // An orphan is known by its session.
    new_by_parent.emplace(process.parent == 1 && process.session == kernel ? kernel : process.parent, process);
  }
  std::vector<ProcessStat> found;
  const auto add_children_of = [&](pid_t parent) {
    while (const auto child = new_by_parent.extract(parent)) found.push_back(child.mapped());
  };
  add_children_of(kernel);
  for (std::size_t next = 0; next < found.size(); ++next) add_children_of(found[next].pid);
  return found;
}

std::vector<ProcessStat> FindOffspring(pid_t kernel, const Epoch& since) {
  return OffspringAmong(ListProcesses(), kernel, since);
}

void SignalEach(const std::vector<ProcessStat>& processes, int number) {
  for (const ProcessStat& process : processes) {
    const auto now = ReadProcessStat(process.pid);
    if (now && now->started == process.started) ::kill(process.pid, number);
  }
}

}  // namespace cloche::agent
