#pragma once

#include "policy/config.hpp"
#include "sandbox/record.hpp"

// Reading E2B's requests for a sandbox. What Cloche would not honour is refused.
namespace cloche::api {

struct NewSandbox {
  sandbox::Record record;
  StringMap environment;
};

NewSandbox ReadNewSandbox(const Fields& body, const policy::Config& config);
// E2B's `timeout`.
std::chrono::seconds ReadLifetime(const Fields& body);
// Leaves the record alone if the field is absent.
void ReadRetention(const Fields& body, sandbox::Record& record);
// Returns `denyOut`, which a sandbox without a network obeys whatever it holds.
std::vector<std::string> ReadEgress(const Fields& network);

}  // namespace cloche::api
