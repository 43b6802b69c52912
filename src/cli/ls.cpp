#include <boost/json/parse.hpp>

#include "base/error.hpp"
#include "cli/client.hpp"
#include "cli/commands.hpp"
#include "cli/encoding.hpp"
#include "cli/output.hpp"

namespace cloche::cli {
namespace {

struct Arguments {
  ServerFinder server;
  bool json = false;
};

json::array ListAll(Client& client) {
  json::array sandboxes;
  for (std::string query;;) {
    const Reply reply = client.Send(client.Control("GET", "/v2/sandboxes" + query));
    boost::system::error_code fault;
    const json::value page = json::parse(reply.body, fault);
    if (!page.is_array()) throw Error(Code::kInternal, "the server's list of sandboxes is not a JSON array");
    sandboxes.insert(sandboxes.end(), page.get_array().begin(), page.get_array().end());
    if (reply.next_token.empty()) return sandboxes;
    query = "?nextToken=" + UrlEscaped(reply.next_token);
  }
}

std::string WholeSeconds(const std::string& time) {
  return time.contains('.') && time.ends_with('Z') ? time.substr(0, time.find('.')) + "Z" : time;
}

Row RowOf(const Fields& sandbox) {
  const std::string state = sandbox.String("state");
  return {sandbox.String("sandboxID"), state, std::to_string(sandbox.Integer("memoryMB")) + " MB",
          WholeSeconds(sandbox.String("startedAt")), state == "paused" ? "-" : WholeSeconds(sandbox.String("endAt"))};
}

int List(const Arguments& arguments) {
  Client client(arguments.server.Find());
  const json::array sandboxes = ListAll(client);
  if (arguments.json) {
    Print(Serialize(sandboxes) + "\n");
    return 0;
  }
  std::vector<Row> rows = {{"ID", "STATE", "MEMORY", "STARTED", "ENDS"}};
  for (const json::value& sandbox : sandboxes) rows.push_back(RowOf(Fields::Of(sandbox, "sandbox")));
  for (const std::string& line : AlignColumns(rows)) Print(line);
  return 0;
}

}  // namespace

void AddLs(Program& program) {
  const auto arguments = std::make_shared<Arguments>();
  Command& command = program.Add("ls", "List the sandboxes, newest first", "cloche ls --json | jq -r '.[].sandboxID'");
  command.Flag("--json", arguments->json, "Print an array of E2B's sandbox objects");
  arguments->server.AddFlags(command);
  command.OnRun([arguments] { return List(*arguments); });
}

}  // namespace cloche::cli
