#pragma once

#include <sys/stat.h>

#include "agent/checkpoint/records.hpp"

namespace cloche::agent {

// What a checkpoint keeps of a file besides its name, type and content.
struct Attributes {
  static Attributes Of(const struct stat& status);
  // With the extended attributes, which only open files and directories have.
  static Attributes Of(const struct stat& status, int file);
  static Attributes Read(RecordReader& reader);
  void Write(RecordWriter& writer) const;

  // On failure, see errno.
  [[nodiscard]] bool ApplyTo(int file) const;
  [[nodiscard]] bool ApplyToSymlink(int directory, const std::string& name) const;

  mode_t mode = 0;
  uid_t owner = 0;
  gid_t group = 0;
  timespec modified{};
  StringMap extended;
};

}  // namespace cloche::agent
