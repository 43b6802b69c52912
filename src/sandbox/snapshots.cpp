#include "sandbox/snapshots.hpp"

namespace cloche::sandbox {

using storage::Table;

Task<> Snapshots::Load() {
  const StringMap stored = co_await store_.All(Table::kSnapshots);
  for (const auto& [id, text] : stored) snapshots_.emplace(id, DecodeSnapshot(id, text));
}

Task<Snapshots::Taken> Snapshots::Take(SandboxPtr sandbox, std::string name, bool variables) {
  Taken taken{{NewId(), name, sandbox->id(), sandbox->record().options}};
  const std::string file = SnapshotCheckpointName(taken.snapshot.id);
  try {
    Saved saved = co_await sandbox->Capture(variables, file);
    taken.left_out = std::move(saved.left_out);
    taken.snapshot.created_at = Now();
    co_await store_.Put(taken.snapshot);
  } catch (const Error&) {
    Spawn(executor_, store_.Remove(file));
    throw;
  }
  std::vector<Snapshot> renamed;
  for (auto& [id, earlier] : snapshots_) {
    if (name.empty() || earlier.name != name) continue;
    earlier.name.clear();
    renamed.push_back(earlier);
  }
  snapshots_.emplace(taken.snapshot.id, taken.snapshot);
  for (const Snapshot& earlier : renamed) {
    if (snapshots_.contains(earlier.id)) co_await store_.Put(earlier);
  }
  co_await store_.Flush();
  co_return taken;
}

const Snapshot* Snapshots::Find(std::string_view reference) const {
  if (const auto found = snapshots_.find(std::string(reference)); found != snapshots_.end()) return &found->second;
  const Snapshot* newest = nullptr;
  for (const auto& [id, snapshot] : snapshots_) {
    const bool named = !reference.empty() && snapshot.name == reference;
    if (named && (newest == nullptr || snapshot.created_at > newest->created_at)) newest = &snapshot;
  }
  return newest;
}

Task<Restoration> Snapshots::Open(std::string id) {
  Restoration past;
  past.checkpoint = co_await store_.Open(SnapshotCheckpointName(id));
  past.cause = "snapshot";
  co_return past;
}

Task<> Snapshots::Delete(std::string id) {
  snapshots_.erase(id);
  co_await store_.Delete(Table::kSnapshots, id);
  co_await store_.Flush();
  co_await store_.Remove(SnapshotCheckpointName(id));
}

}  // namespace cloche::sandbox
