#pragma once

#include <deque>

#include "agent/run/coalescer.hpp"
#include "agent/run/output_file.hpp"

namespace cloche::agent {

// Holds a run's output to a limit. The first half passes at once; the rest waits for Finish, when it is known whether
// its middle must go.
class OutputLimit {
 public:
  OutputLimit(std::size_t limit, OutputFile& file, OutputSink sink)
      : limit_(limit), file_(file), sink_(std::move(sink)) {}

  // Takes valid UTF-8.
  void Add(Stream stream, std::string_view text);
  void Finish();

  [[nodiscard]] bool truncated() const { return truncated_; }
  [[nodiscard]] std::size_t total() const { return total_; }

 private:
  struct Piece {
    Stream stream;
    std::string text;
  };

  void Hold(Stream stream, std::string_view text);
  void StartTruncating();
  void DropOldest();
  [[nodiscard]] std::size_t TailLimit() const { return limit_ - (limit_ / 2); }
  [[nodiscard]] std::string Notice() const;

  std::size_t limit_;
  OutputFile& file_;
  OutputSink sink_;
  std::size_t total_ = 0;
  bool truncated_ = false;
  // Kept only until there is a file to put it in.
  std::string head_;
  std::size_t head_size_ = 0;
  bool head_ends_line_ = true;
  std::deque<Piece> tail_;
  std::size_t tail_size_ = 0;
};

}  // namespace cloche::agent
