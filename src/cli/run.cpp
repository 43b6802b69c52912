#include <algorithm>
#include <cmath>
#include <filesystem>
#include <sstream>

#include "base/error.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/config_flags.hpp"
#include "cli/instance.hpp"
#include "cli/interrupt.hpp"
#include "cli/output.hpp"
#include "cli/process.hpp"
#include "cli/replies.hpp"
#include "cli/run_outputs.hpp"
#include "cli/sandbox_flags.hpp"
#include "cli/upload.hpp"

namespace cloche::cli {
namespace {

// As timeout(1) and `docker run` use them.
constexpr int kTimedOutStatus = 124;
constexpr int kOwnFailureStatus = 125;

struct Arguments {
  std::vector<std::string> words;
  std::optional<std::string> code;
  std::vector<std::string> files;
  std::optional<std::string> out;
  SandboxFlags sandbox;
  ConfigFlags config;
};

struct Plan {
  std::vector<std::string> argv;
  // A place in the sandbox, and the local path that goes there.
  StringMap uploads;
};

std::vector<std::string> InterpreterFor(const std::string& file) {
  if (file.ends_with(".js") || file.ends_with(".mjs") || file.ends_with(".cjs")) return {"node"};
  if (file.ends_with(".sh")) return {"bash"};
  return {"python3", "-u"};
}

std::string AddUpload(Plan& plan, const std::string& local) {
  Sys("read " + local, [&] { return ::access(local.c_str(), R_OK); });
  const auto [entry, added] = plan.uploads.emplace(JoinPath(kWorkspace, BaseName(local)), local);
  if (!added && !std::filesystem::equivalent(local, entry->second)) {
    throw UsageError(Quoted(entry->second) + " and " + Quoted(local) + " would both be " + entry->first);
  }
  return entry->first;
}

Plan MakePlan(const Arguments& arguments) {
  Plan plan;
  std::span<const std::string> words = arguments.words;
  if (arguments.code) {
    plan.argv = {"python3", "-u", "-c", *arguments.code};
  } else {
    if (words.empty()) throw UsageError("give FILE or -c CODE");
    if (std::filesystem::is_directory(words.front()))
      throw UsageError(Quoted(words.front()) + " is a folder, not a program");
    plan.argv = InterpreterFor(words.front());
    plan.argv.push_back(AddUpload(plan, words.front()));
    words = words.subspan(1);
  }
  plan.argv.insert(plan.argv.end(), words.begin(), words.end());
  for (const std::string& word : plan.argv) {
    if (ValidUtf8(word) != word) throw UsageError(Quoted(word) + " is not UTF-8 text");
  }
  for (const std::string& file : arguments.files) AddUpload(plan, file);
  return plan;
}

class Removal {
 public:
  // A temporary instance takes its sandboxes with it, and may already have gone on the same Ctrl-C.
  Removal(const Sandbox& sandbox, bool report_failure) : sandbox_(&sandbox), report_failure_(report_failure) {}
  Removal(const Removal&) = delete;
  Removal& operator=(const Removal&) = delete;
  ~Removal() {
    try {
      Call call = sandbox_->client().Control("DELETE", SandboxRoute(sandbox_->id()));
      call.interruptible = false;
      sandbox_->client().Send(call);
    } catch (const Error& error) {
      if (report_failure_ && error.code() != Code::kNotFound)
        Say("could not remove " + sandbox_->id() + ": " + error.what());
    }
  }

 private:
  const Sandbox* sandbox_;
  bool report_failure_;
};

// The lifetime is only a backstop, for when this process is killed outright.
void OutliveRun(const Sandbox& sandbox, double timeout_s) {
  Client& client = sandbox.client();
  const std::int64_t lifetime_s = std::min(static_cast<std::int64_t>(timeout_s) + kDefaultLifetimeS, kLongestLifetimeS);
  client.Send(client.Control("POST", SandboxRoute(sandbox.id()) + "/timeout", {{"timeout", lifetime_s}}));
}

// Only the server knows what its profiles hold.
double TimeLimitOf(const Fields& created) {
  policy::Options options;
  policy::SetOption(options, "run_timeout_s", created.Object("options").String("run_timeout_s"));
  return options.run_timeout_s;
}

int RunProgram(const Sandbox& sandbox, const Plan& plan, double timeout_s) {
  try {
    const Launch launch{.argv = plan.argv, .timeout_ms = std::llround(timeout_s * 1000), .forward_input = true};
    const Ending ending = RunProcess(sandbox, launch);
    if (!ending.cause.empty()) Say("the program ended with " + ending.cause);
    return ending.status;
  } catch (const Error& error) {
    if (error.code() != Code::kDeadlineExceeded) throw;
    std::ostringstream message;
    message << "the program was stopped at its time limit of " << timeout_s << " s; --run-timeout-s sets the limit";
    Say(message.str());
    return kTimedOutStatus;
  }
}

int RunAt(Endpoint endpoint, bool temporary, const Arguments& arguments, const Plan& plan) {
  std::optional<LocalFolder> out;
  if (arguments.out) out.emplace(*arguments.out);
  CatchInterrupts();
  Client client(std::move(endpoint));
  Call creation = arguments.sandbox.Request(client);
  creation.interruptible = false;
  const json::object created = FetchObject(client, creation);
  const Sandbox sandbox(client, Fields(created));
  const Removal removal(sandbox, !temporary);
  const double timeout_s = TimeLimitOf(Fields(created));
  for (const auto& [remote, local] : plan.uploads) UploadTree(sandbox, local, remote);
  if (!arguments.sandbox.lifetime_s) OutliveRun(sandbox, timeout_s);
  if (!out) return RunProgram(sandbox, plan, timeout_s);
  const RunOutputs outputs(sandbox);
  const int status = RunProgram(sandbox, plan, timeout_s);
  return outputs.FetchTo(*out) || status != 0 ? status : kOwnFailureStatus;
}

int Run(const Arguments& arguments) {
  const Plan plan = MakePlan(arguments);
  const ConfigFlags& flags = arguments.config;
  if (EnvironmentVariable("CLOCHE_URL")) {
    if (flags.file || flags.image_dir || flags.image) {
      throw UsageError("--config, --image-dir and --image are for a run without a server, but CLOCHE_URL is set");
    }
    return RunAt(ServerFinder().Find(), false, arguments, plan);
  }
  policy::Config config = flags.Load();
  // A wrong option is named before anything is started.
  policy::ResolveOptions(config, arguments.sandbox.metadata);
  RequireRoot();
  const TemporaryInstance instance(std::move(config));
  return RunAt({.url = instance.url(), .api_key = instance.api_key()}, true, arguments, plan);
}

void PointOutMisplacedOption(const Command& command, const Arguments& arguments) {
  const auto misplaced = std::ranges::find_if(arguments.words, [&](const std::string& word) {
    return word.starts_with("--") && word != "--help" && command.HasOption(word);
  });
  if (misplaced != arguments.words.end())
    Say(*misplaced + " was passed to the program; Cloche's own options go before FILE");
}

}  // namespace

void AddRun(Program& program) {
  const auto arguments = std::make_shared<Arguments>();
  Command& command = program.Add("run", "Run a program in a new sandbox, and exit with its status",
                                 "sudo cloche run --file sales.csv --out out report.py --year 2025");
  command.Rest("FILE", arguments->words, "The program (Python, or .js, .mjs, .sh), then its own arguments");
  command.Option("-c,--code", "CODE", arguments->code, "Python code to run in place of FILE");
  const auto add_file = [arguments](const std::string& path) { arguments->files.push_back(path); };
  command.Repeatable("--file", "PATH", add_file, "A file or folder to put in the workspace");
  command.Option("--out", "DIR", arguments->out, "Fetch the files that the program creates or changes");
  arguments->sandbox.AddTo(command, "The sandbox's lifetime in seconds, transfers included");
  arguments->config.AddTo(command);
  const auto run = [&command, arguments] {
    const int status = Run(*arguments);
    if (status != 0) PointOutMisplacedOption(command, *arguments);
    return status;
  };
  command.OnRun(run, kOwnFailureStatus);
}

}  // namespace cloche::cli
