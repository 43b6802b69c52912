#pragma once

#include "sandbox/run.hpp"

// The lines of an /execute reply. Each is ASCII, since Python's line reader also splits at some other characters.
namespace cloche::api {

// Empty for an event that has no line.
std::string LinesFor(sandbox::RunEvent event, const sandbox::RunSummary& summary);
std::string KeepaliveLine();
// The same facts as the cloche.* lines, for the runs route.
json::object DescribeRun(const sandbox::RunSummary& summary);

// Rewrites what is not ASCII in a JSON text as \u escapes.
std::string AsciiOnly(std::string json_text);

}  // namespace cloche::api
