#pragma once

#include <functional>

#include "agent/checkpoint/parts.hpp"

// The agent's part of a checkpoint: sections, an index of them, and a trailer that says where the index is.
namespace cloche::agent {

struct CheckpointIndex {
  StringMap environment;
  json::array contexts;
  Section files;
};

class ContainerWriter : public SectionWriter {
 public:
  explicit ContainerWriter(ByteSink sink, PageSink page_sink = nullptr)
      : sink_(std::move(sink)), page_sink_(std::move(page_sink)) {}

  void Begin() override;
  // For a section that nobody maps.
  void BeginUnaligned() { section_start_ = written_; }
  void Write(std::string_view bytes) override;
  void Write(const PagePipe& pages) override;
  Section End() override { return {.offset = section_start_, .length = written_ - section_start_}; }
  void Finish(const CheckpointIndex& index);

 private:
  ByteSink sink_;
  PageSink page_sink_;
  std::int64_t written_ = 0;
  std::int64_t section_start_ = 0;
};

// The container runs from `base` to the file's end. Throws if it is damaged or of a later format.
CheckpointIndex ReadIndex(int checkpoint, std::int64_t base);

}  // namespace cloche::agent
