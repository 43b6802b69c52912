#include "cli/process.hpp"

#include <csignal>
#include <cstring>

#include "base/error.hpp"
#include "base/text.hpp"
#include "cli/encoding.hpp"
#include "cli/input_relay.hpp"
#include "cli/interrupt.hpp"
#include "cli/output.hpp"
#include "crypto/crypto.hpp"

namespace cloche::cli {
namespace {

// The protocol names a signal only by its description, as in "signal: killed".
int SignalDescribed(std::string_view status) {
  const std::string description = Lower(Trim(status.substr(status.find(':') + 1)));
  for (int signal = 1; signal < NSIG; ++signal) {
    if (description == Lower(::strsignal(signal))) return signal;
  }
  return SIGKILL;
}

Ending EndingOf(const Fields& end) {
  const std::int64_t code = end.OptionalInteger("exitCode", -1, 255).value_or(0);
  const std::string status = end.OptionalString("status").value_or("");
  const std::string error = end.OptionalString("error").value_or(status);
  if (code < 0) return {.status = StatusOfSignal(SignalDescribed(status)), .cause = error};
  return {.status = static_cast<int>(code), .cause = error == status ? "" : error};
}

json::object RequestFor(const Launch& launch) {
  const std::vector<std::string> arguments(launch.argv.begin() + 1, launch.argv.end());
  json::object request;
  request["process"] = {
      {"cmd", launch.argv.front()}, {"args", ToJson(arguments)}, {"envs", ToJson(launch.environment)}};
  request["stdin"] = launch.forward_input && !launch.terminal;
  if (launch.terminal) request["pty"].emplace_object()["size"] = *launch.terminal;
  return request;
}

void PrintData(const Fields& data) {
  if (const auto text = data.OptionalString("stdout")) Print(DecodeBase64(*text));
  if (const auto text = data.OptionalString("pty")) Print(DecodeBase64(*text));
  if (const auto text = data.OptionalString("stderr")) PrintError(DecodeBase64(*text));
}

}  // namespace

Ending RunProcess(const Sandbox& sandbox, const Launch& launch) {
  std::vector<std::string> headers = {"Keepalive-Ping-Interval: 50"};
  if (launch.user) headers.push_back("Authorization: Basic " + crypto::Base64(*launch.user + ":"));
  if (launch.timeout_ms) headers.push_back("Connect-Timeout-Ms: " + std::to_string(*launch.timeout_ms));
  std::optional<InputRelay> input;
  std::optional<Ending> ending;
  sandbox.Stream("process.Process/Start", RequestFor(launch), headers, [&](const Fields& message) {
    const Fields event = message.Object("event");
    if (event.Has("start")) {
      const std::int64_t pid = event.Object("start").Integer("pid");
      if (launch.on_start) launch.on_start(pid);
      if (launch.forward_input && !input) input.emplace(sandbox, pid, launch.terminal.has_value());
    }
    PrintData(event.Object("data"));
    if (event.Has("end")) ending = EndingOf(event.Object("end"));
  });
  if (!ending) throw Error(Code::kUnavailable, "the sandbox did not say how the program ended");
  return *ending;
}

}  // namespace cloche::cli
