#pragma once

#include "api/call.hpp"

namespace cloche::api {

// GET /v2/sandboxes: filtered and paged.
Task<> ListSandboxes(Call& call);
// GET /sandboxes: all that are running.
Task<> ListRunningSandboxes(Call& call);

}  // namespace cloche::api
