#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace cloche::confine {

// The numbers that name the entries of a folder such as /proc/self/fd, in order.
std::vector<int> NumbersIn(const char* folder);

// A standby shares its kernel's descriptor table, so that it keeps no pipe or port open. By the time it takes over,
// the failed cell has changed that table, and the objects in the standby's memory know nothing of it.
class DescriptorNotes {
 public:
  DescriptorNotes();

  // Closes what was opened since, and rewinds files that are only read. A file that was closed is opened again.
  // Anything else is plugged, so that its object gets errors and never another file's bytes.
  void Reinstate() const;

 private:
  struct Note {
    int number = -1;
    dev_t device = 0;
    ino_t inode = 0;
    // The rest is known only for what a path can open again.
    std::string path;
    int flags = 0;
    bool inheritable = false;
    off_t offset = -1;

    [[nodiscard]] bool Describes(int fd) const;
    void Reinstate() const;
  };

  std::vector<Note> notes_;
};

}  // namespace cloche::confine
