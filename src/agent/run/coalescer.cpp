#include "agent/run/coalescer.hpp"

#include "base/text.hpp"

namespace cloche::agent {

void Coalescer::Add(Stream stream, std::string_view bytes, Clock::time_point now) {
  if (bytes.empty()) return;
  if (stream != current_) Flush();
  current_ = stream;
  Pending().append(bytes);
  all_due_ = std::min(all_due_, now + kFragmentDelay);
  if (bytes.ends_with('\n')) lines_due_ = std::min(lines_due_, now + kLineDelay);
  if (Pending().size() >= kLargestPiece) EmitLines(now);
  if (Pending().size() >= kLargestPiece) Flush();
}

void Coalescer::EmitWhatIsDue(Clock::time_point now) {
  if (now >= lines_due_) EmitLines(now);
  if (now >= all_due_) Flush();
}

void Coalescer::EmitLines(Clock::time_point now) {
  const std::size_t last_newline = Pending().rfind('\n');
  if (last_newline == std::string::npos) return;
  Emit(last_newline + 1);
  if (!Pending().empty()) all_due_ = now + kFragmentDelay;
}

void Coalescer::Flush() { Emit(WholeCharacters(Pending())); }

void Coalescer::Finish() {
  Emit(Pending().size());
  current_ = current_ == Stream::kStdout ? Stream::kStderr : Stream::kStdout;
  Emit(Pending().size());
}

void Coalescer::Emit(std::size_t size) {
  lines_due_ = all_due_ = kNever;
  if (size == 0) return;
  sink_(current_, ValidUtf8(std::string_view(Pending()).substr(0, size)));
  Pending().erase(0, size);
}

}  // namespace cloche::agent
