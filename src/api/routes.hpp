#pragma once

#include "api/call.hpp"

namespace cloche::api {

// With the API key.
std::span<const Route> SandboxRoutes();
std::span<const Route> SnapshotRoutes();
std::span<const Route> ClocheRoutes();

// Addressed to a sandbox.
std::span<const Route> ProcessRoutes();
std::span<const Route> FilesystemRoutes();
std::span<const Route> TransferRoutes();
std::span<const Route> InterpreterRoutes();

// Authenticates a request, routes it, and answers any failure.
Task<> Handle(Service& service, http::Exchange& exchange);

}  // namespace cloche::api
