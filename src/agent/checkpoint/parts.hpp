#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "agent/core/channel.hpp"
#include "base/fd.hpp"
#include "wire/json.hpp"

// What a checkpoint asks of the contexts, and gives to them.
namespace cloche::agent {

inline constexpr std::int64_t kSectionAlignment = 64 << 10;

// A run of bytes, counted from the start of the agent's part of a checkpoint.
struct Section {
  std::int64_t offset = 0;
  std::int64_t length = 0;
};

// Streams sections to the server, one after another. Each call may block, and throws if the save was cancelled.
class SectionWriter {
 public:
  virtual ~SectionWriter() = default;

  // Pads to the next multiple of kSectionAlignment.
  virtual void Begin() = 0;
  // Pieces of wire::kMaxPayload travel best.
  virtual void Write(std::string_view bytes) = 0;
  virtual void Write(const PagePipe& pages) = 0;
  virtual Section End() = 0;
};

struct StoredCheckpoint {
  // Read-only, and shared with other sandboxes.
  std::shared_ptr<Fd> file;
  // Where the agent's part begins in it: add this to a section's offset.
  std::int64_t base = 0;
  std::int64_t at_ms = 0;
  // What SaveContexts returned.
  json::array contexts;
};

class SavableContexts {
 public:
  virtual ~SavableContexts() = default;

  // True if nothing but idle kernels is alive in the sandbox.
  virtual bool Quiet() = 0;
  // Returns a description of the contexts that says where their sections are. Adds {context, name, reason} to
  // `left_out` for each variable that was not carried.
  virtual json::array SaveContexts(Channel& channel, SectionWriter& writer, bool variables, json::array& left_out) = 0;
  // The files are back already.
  virtual void RestoreContexts(StoredCheckpoint checkpoint, const std::string& cause, bool variables) = 0;
  virtual void KeepCheckpoint(StoredCheckpoint checkpoint) = 0;
};

}  // namespace cloche::agent
