#pragma once

#include <string>

#include "cli/client.hpp"

// Reads the replies of the control plane.
namespace cloche::cli {

json::object FetchObject(Client& client, const Call& call);
json::array FetchArray(Client& client, const Call& call);
// Every page of a listing. `target` may have a query.
json::array FetchListing(Client& client, const std::string& target);

// An RFC 3339 time without its fraction.
std::string WholeSeconds(const std::string& time);
// Names on stderr each variable that a checkpoint does not hold.
void ReportLeftOut(const json::array& variables);

}  // namespace cloche::cli
