#include "confine/standby_threads.hpp"

#include <dlfcn.h>
#include <link.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <string>
#include <thread>

#include "base/fd.hpp"
#include "confine/standby_descriptors.hpp"

namespace cloche::confine {
namespace {

constexpr auto kSettlingTime = std::chrono::milliseconds(20);
constexpr auto kSettlingStep = std::chrono::microseconds(100);

std::size_t CountThreads() { return NumbersIn("/proc/self/task").size(); }

bool IsAsleep(int thread) {
  const Fd file(::open(("/proc/self/task/" + std::to_string(thread) + "/stat").c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 64> start{};
  if (::read(file.get(), start.data(), start.size()) <= 0) return true;
  const std::string_view text(start.data(), start.size());
  return text.substr(text.rfind(')') + 1).starts_with(" S");
}

// Each stops at the global lock when its native call returns. Asleep, it holds none of malloc's locks.
bool AwaitSleep(std::span<const int> threads) {
  const auto deadline = std::chrono::steady_clock::now() + kSettlingTime;
  while (!std::ranges::all_of(threads, IsAsleep)) {
    if (std::chrono::steady_clock::now() >= deadline) return false;
    std::this_thread::sleep_for(kSettlingStep);
  }
  return true;
}

// GNU OpenMP has no fork handler. Each wheel brings a copy of its own, and this ends only the calling thread's team.
void StopOpenMpTeams() {
  std::vector<std::string> copies;
  const auto collect = [](dl_phdr_info* library, std::size_t, void* found) {
    const std::string_view path = library->dlpi_name;
    if (path.contains("libgomp")) static_cast<std::vector<std::string>*>(found)->emplace_back(path);
    return 0;
  };
  ::dl_iterate_phdr(collect, &copies);
  for (const std::string& path : copies) {
    void* library = ::dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (library == nullptr) continue;
    constexpr int kSoftPause = 1;
    if (void* pause = ::dlsym(library, "omp_pause_resource_all")) reinterpret_cast<int (*)(int)>(pause)(kSoftPause);
    ::dlclose(library);
  }
}

// OpenBLAS stops its threads only in its fork handler, and the C library runs those only in a fork. So here is a fork
// that is made to fail.
void RunForkHandlers() {
  rlimit usual{};
  ::getrlimit(RLIMIT_NPROC, &usual);
  const rlimit none{.rlim_cur = 0, .rlim_max = usual.rlim_max};
  ::setrlimit(RLIMIT_NPROC, &none);
  const pid_t child = ::fork();
  if (child == 0) ::_exit(0);
  ::setrlimit(RLIMIT_NPROC, &usual);
  if (child > 0) ::waitpid(child, nullptr, 0);
}

}  // namespace

OtherThreads SettleThreads(std::span<const int> python_threads) {
  const std::size_t count = CountThreads();
  if (count <= 1) return {};
  const bool asleep = AwaitSleep(python_threads);
  if (count <= python_threads.size() + 1) return {.any = true};
  StopOpenMpTeams();
  if (!asleep) return {.any = true, .native = true, .busy = true};
  RunForkHandlers();
  const std::size_t left = CountThreads();
  return {.any = left > 1, .native = left > python_threads.size() + 1};
}

}  // namespace cloche::confine
