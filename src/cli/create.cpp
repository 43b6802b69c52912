#include "cli/commands.hpp"
#include "cli/output.hpp"
#include "cli/sandbox_flags.hpp"

namespace cloche::cli {
namespace {

struct Arguments {
  ServerFinder server;
  SandboxFlags sandbox;
  bool json = false;
};

int Create(const Arguments& arguments) {
  Client client(arguments.server.Find());
  const json::object created = arguments.sandbox.Create(client);
  Print((arguments.json ? Serialize(created) : Fields(created).String("sandboxID")) + "\n");
  return 0;
}

}  // namespace

void AddCreate(Program& program) {
  const auto arguments = std::make_shared<Arguments>();
  Command& command =
      program.Add("create", "Create a lasting sandbox and print its id", "id=$(cloche create --memory-mb 512)");
  command.Flag("--json", arguments->json, "Print the server's whole reply, with the sandbox's tokens");
  arguments->server.AddFlags(command);
  arguments->sandbox.AddTo(command, "The sandbox's lifetime in seconds (3600)");
  command.OnRun([arguments] { return Create(*arguments); });
}

}  // namespace cloche::cli
