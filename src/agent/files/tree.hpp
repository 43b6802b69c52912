#pragma once

#include <string>

// Operations on whole trees. They take plain absolute paths, follow no link below them and cross no mount.
namespace cloche::agent {

// A path that is not there is success.
void RemoveTree(const std::string& path);
// The same for a name in an open directory. `path` is only for messages.
void RemoveIn(int parent, const std::string& name, const std::string& path);
// As rename does, also between mounts. Makes the destination's parents.
void MoveTree(const std::string& source, const std::string& destination);

}  // namespace cloche::agent
