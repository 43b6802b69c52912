#pragma once

#include <mutex>
#include <string_view>

#include "agent/system/accounts.hpp"
#include "wire/json.hpp"

namespace cloche::agent {

// Lines of NAME=value. Others are skipped.
StringMap ParseEnvironment(std::string_view text);
// The field `env`, refusing what no environment can hold.
StringMap EnvironmentIn(const Fields& request);
void Overlay(StringMap& environment, const StringMap& stronger);

// What `configure` set, over what the image gives.
class Settings {
 public:
  explicit Settings(StringMap image_environment) : image_environment_(std::move(image_environment)) {}

  void Configure(StringMap environment, bool root_allowed);
  [[nodiscard]] bool configured() const;
  [[nodiscard]] bool root_allowed() const;

  [[nodiscard]] StringMap EnvironmentFor(const User& user) const;
  // Throws unless the user exists and a client may act as it.
  [[nodiscard]] User Admit(std::string_view name, const Accounts& accounts = Accounts::Load()) const;

 private:
  StringMap image_environment_;
  mutable std::mutex mutex_;
  StringMap environment_;
  bool configured_ = false;
  bool root_allowed_ = false;
};

}  // namespace cloche::agent
