#pragma once

#include "api/call.hpp"

// Reading E2B's requests for a sandbox. What Cloche would not honour is refused.
namespace cloche::api {

struct NewSandbox {
  sandbox::Record record;
  StringMap environment;
  // The snapshot that it starts from, if any.
  std::string snapshot_id;
};

NewSandbox ReadNewSandbox(const Fields& body, const Service& service);
bool IsBuiltInTemplate(std::string_view name);
// E2B's `timeout`.
std::chrono::seconds ReadLifetime(const Fields& body);
// Leaves the record alone if the field is absent.
void ReadRetention(const Fields& body, sandbox::Record& record);
// Returns `denyOut`, which a sandbox without a network obeys whatever it holds.
std::vector<std::string> ReadEgress(const Fields& network);

}  // namespace cloche::api
