#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "base/fd.hpp"

namespace cloche::agent {

struct DirectoryItem {
  std::string name;
  // DT_REG, DT_DIR and so on.
  unsigned char type = 0;
};

// Reads an open directory from its start, in no order.
std::vector<DirectoryItem> ReadDirectory(int directory);
// Opens for reading, following no link. Fails, with errno, unless it may be searched too.
Fd TryOpenSubdirectory(int parent, const std::string& name, bool same_mount = false);

struct Visit {
  int directory;
  const DirectoryItem& item;
  // Relative to the top of the walk, whose own items have depth 1.
  const std::string& path;
  std::size_t depth;
};

// Visits a tree depth first and in order of name, using a bounded number of descriptors and no recursion.
// `enter` returns the item's open directory to descend into it; `leave` then follows the items inside.
void Walk(Fd top, const std::function<Fd(const Visit&)>& enter, const std::function<void(const Visit&)>& leave = {});

}  // namespace cloche::agent
