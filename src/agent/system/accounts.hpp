#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace cloche::agent {

inline constexpr const char* kDefaultUser = "user";
inline constexpr std::string_view kHowToAllowRoot =
    R"(the option `root` (metadata "cloche.root": "true") allows it in a new sandbox)";

struct User {
  std::string name;
  uid_t uid = 0;
  gid_t gid = 0;
  std::string home;
  std::string shell;
  std::vector<gid_t> groups;
};

// The guest's users and groups. A static program has no NSS, and the guest's modules are not to be trusted anyway.
class Accounts {
 public:
  // Read afresh each time, since the guest's root can add users.
  static Accounts Load();
  Accounts(std::string_view passwd, std::string_view group);

  [[nodiscard]] std::optional<User> Find(std::string_view name) const;
  // The number itself if it has no name.
  [[nodiscard]] std::string UserName(uid_t uid) const;
  [[nodiscard]] std::string GroupName(gid_t gid) const;

 private:
  struct Group {
    std::string name;
    gid_t gid = 0;
    std::string members;
  };

  std::vector<User> users_;
  std::vector<Group> groups_;
};

// While it lives, the calling thread's file operations have this user's rights and no others. These nest.
// The user must outlive it, and the thread must start no thread or process meanwhile.
class ActingAs {
 public:
  explicit ActingAs(const User& user);
  ActingAs(const ActingAs&) = delete;
  ActingAs& operator=(const ActingAs&) = delete;
  ActingAs(ActingAs&&) = delete;
  ActingAs& operator=(ActingAs&&) = delete;
  ~ActingAs();

  // The agent's own identity.
  static const User& Agent();

 private:
  const User* previous_;
};

}  // namespace cloche::agent
