#pragma once

#include <sys/mman.h>

#include "agent/checkpoint/container.hpp"
#include "agent/checkpoint/trees.hpp"
#include "support.hpp"

namespace cloche::agent {

inline Fd FileHolding(std::string_view bytes) {
  Fd file(Sys("make a file", [] { return ::memfd_create("checkpoint", MFD_CLOEXEC); }));
  WriteAll(file.get(), bytes);
  return file;
}

inline std::vector<SavedTree> AsWorkspace(const Scratch& scratch) {
  return {{.name = "workspace", .path = scratch.path()}};
}

// A container of files alone. `meanwhile` is called whenever bytes leave.
inline std::string CheckpointOf(const std::vector<SavedTree>& trees, const std::function<void()>& meanwhile = [] {}) {
  std::string bytes;
  ContainerWriter writer([&](std::string_view more) {
    bytes += more;
    meanwhile();
  });
  SaveTrees(trees, writer);
  writer.Finish({.files = writer.End()});
  return bytes;
}

inline void RestoreInto(const Scratch& scratch, std::string_view checkpoint) {
  const Fd file = FileHolding(checkpoint);
  RestoreTrees(AsWorkspace(scratch), file.get(), ReadIndex(file.get(), 0).files);
}

}  // namespace cloche::agent
