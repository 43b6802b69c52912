// The side of the contexts that checkpoints see.
#include <algorithm>
#include <thread>

#include "agent/run/contexts.hpp"
#include "base/error.hpp"

namespace cloche::agent {
namespace {

// A standby or a copy that has just been killed takes a moment to go.
constexpr auto kLongestFarewell = std::chrono::milliseconds(200);
constexpr auto kFarewellStep = std::chrono::milliseconds(2);

}  // namespace

std::vector<std::shared_ptr<Context>> Contexts::All() {
  const std::scoped_lock lock(mutex_);
  return contexts_;
}

Reply Contexts::Variables(Channel& channel, const Fields& request) {
  const auto id = request.OptionalString("context");
  return (id ? Find(*id) : DefaultFor(kPython))->ListVariables(channel);
}

bool Contexts::Quiet() {
  const auto deadline = Clock::now() + kLongestFarewell;
  for (;; std::this_thread::sleep_for(kFarewellStep)) {
    std::vector<ProcessStat> others = ListProcesses();
    std::erase_if(others, [](const ProcessStat& process) { return process.pid == 1 || process.defunct; });
    if (!std::ranges::all_of(All(), [&](const auto& context) { return context->Excuse(others); })) return false;
    if (others.empty()) return true;
    const auto is_clone = [](const ProcessStat& process) { return process.name == confine::kStandbyName; };
    if (Clock::now() >= deadline || !std::ranges::all_of(others, is_clone)) return false;
  }
}

json::array Contexts::SaveContexts(Channel& channel, SectionWriter& writer, bool variables, json::array& left_out) {
  json::array saved;
  for (const auto& context : All()) saved.push_back(context->Save(channel, writer, variables, left_out));
  return saved;
}

void Contexts::RestoreContexts(StoredCheckpoint checkpoint, const std::string& cause, bool variables) {
  if (checkpoint.contexts.size() > kMostContexts) throw Error(Code::kTooLarge, "the checkpoint has too many contexts");
  const auto pooled = DefaultFor(kPython);
  std::vector<std::shared_ptr<Context>> restored;
  for (const json::value& item : checkpoint.contexts) {
    const Fields saved = Fields::Of(item, "contexts");
    Context::Traits traits{.id = saved.String("id"),
                           .language = saved.String("language"),
                           .cwd = saved.String("cwd"),
                           .user = saved.String("user"),
                           .is_default = saved.Bool("default")};
    Context* spare = traits.is_default && traits.language == kPython ? pooled.get() : nullptr;
    restored.push_back(std::make_shared<Context>(guest_, source_, std::move(traits)));
    restored.back()->Restore(checkpoint, saved, cause, variables, spare);
  }
  const std::scoped_lock lock(mutex_);
  contexts_.swap(restored);
}

void Contexts::KeepCheckpoint(StoredCheckpoint checkpoint) {
  for (const auto& context : All()) {
    for (const json::value& item : checkpoint.contexts) {
      const Fields saved = Fields::Of(item, "contexts");
      if (saved.String("id") == context->traits().id) context->Keep(checkpoint, saved);
    }
  }
}

}  // namespace cloche::agent
