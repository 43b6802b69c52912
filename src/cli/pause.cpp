#include "base/error.hpp"
#include "cli/commands.hpp"
#include "cli/output.hpp"
#include "cli/sandbox.hpp"

namespace cloche::cli {
namespace {

struct Arguments {
  ServerFinder server;
  std::string id;
};

int Pause(const Arguments& arguments) {
  Client client(arguments.server.Find());
  try {
    client.Send(client.Control("POST", SandboxRoute(arguments.id) + "/pause", {}));
  } catch (const Error& error) {
    if (error.code() != Code::kAlreadyExists) throw;
    Say(error.what());
  }
  return 0;
}

}  // namespace

void AddPause(Program& program) {
  const auto arguments = std::make_shared<Arguments>();
  Command& command =
      program.Add("pause", "Freeze a sandbox, keeping its variables and processes", "cloche pause \"$id\"");
  command.Argument("ID", arguments->id, "The sandbox");
  arguments->server.AddFlags(command);
  command.OnRun([arguments] { return Pause(*arguments); });
}

}  // namespace cloche::cli
