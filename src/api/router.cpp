#include <spdlog/spdlog.h>

#include "api/e2b/connect.hpp"
#include "api/e2b/ports.hpp"
#include "api/e2b/signature.hpp"
#include "api/routes.hpp"
#include "base/text.hpp"

namespace cloche::api {
namespace {

// Parts of E2B's API that Cloche lacks, by the first segment of their paths after any version.
constexpr std::array kMissingFamilies = {"sandboxes", "templates", "volumes", "volumecontent", "secrets"};

std::string Describe(const http::Request& request) {
  return Quoted(request.method + " " + request.target.substr(0, request.target.find('?')));
}

[[noreturn]] void RefuseUnimplemented(const Call& call) {
  throw Error(Code::kUnimplemented, Describe(call.request) + " is not implemented by Cloche");
}

bool IsPath(const Call& call, std::string_view only_segment) {
  return call.request.segments.size() == 1 && call.request.segments[0] == only_segment;
}

bool HasApiKey(const Call& call) {
  return HeaderIs(call, "X-API-Key", call.service.api_key) ||
         HeaderIs(call, "Authorization", "Bearer " + call.service.api_key);
}

Task<> Probe(Call& call) {
  const std::string& obstacle = call.service.sandboxes.obstacle();
  if (IsPath(call, "readyz") && !obstacle.empty()) throw Error(Code::kUnavailable, obstacle);
  return ReplyJson(call, 200, json::object{{"status", "ok"}});
}

Task<> ToControlPlane(Call& call) {
  if (IsPath(call, "healthz") || IsPath(call, "readyz") || IsPath(call, "health")) return Probe(call);
  if (!HasApiKey(call)) throw Error(Code::kUnauthenticated, "the X-API-Key header is missing or holds no valid key");
  for (const auto routes : {SandboxRoutes(), SnapshotRoutes(), ClocheRoutes()}) {
    if (const Route* route = Match(routes, call)) return route->handle(call);
  }
  std::span<const std::string> path = call.request.segments;
  if (!path.empty() && (path[0] == "v2" || path[0] == "v3")) path = path.subspan(1);
  if (!path.empty() && std::ranges::count(kMissingFamilies, path[0]) > 0) RefuseUnimplemented(call);
  throw Error(Code::kNotFound, "there is no route " + Describe(call.request));
}

Task<> Dispatch(Call& call, std::initializer_list<std::span<const Route>> tables) {
  for (const auto routes : tables) {
    if (const Route* route = Match(routes, call)) return route->handle(call);
  }
  RefuseUnimplemented(call);
}

// Throws unless the request may reach that port of its sandbox.
void Authorize(const Call& call, int port) {
  const sandbox::Record& record = call.sandbox->record();
  const bool has_access_token = HeaderIs(call, "X-Access-Token", record.access_token);
  if (port == kEnvdPort) {
    if (has_access_token || IsPath(call, "health")) return;
    if (!IsSignedTransfer(call)) throw Error(Code::kUnauthenticated, "the X-Access-Token header is missing or wrong");
    CheckSignature(call);
  } else if (port == kInterpreterPort) {
    // A public sandbox opens its own servers to all, never its interpreter.
    if (has_access_token || HeaderIs(call, kTrafficTokenHeader, record.traffic_token)) return;
    throw Error(Code::kUnauthenticated, std::string("the ") + kTrafficTokenHeader + " header is missing or wrong");
  } else {
    AuthorizePort(call, port);
  }
}

Task<> ToPort(Call& call, int port) {
  if (port == kEnvdPort && IsPath(call, "health")) return ReplyEmpty(call, 204);
  if (port == kEnvdPort) return Dispatch(call, {TransferRoutes(), ProcessRoutes(), FilesystemRoutes()});
  if (port == kInterpreterPort) return Dispatch(call, {InterpreterRoutes()});
  return ServePort(call, port);
}

Task<> ToSandbox(Call& call, Address address) {
  call.sandbox = call.service.sandboxes.Find(address.id);
  if (!call.sandbox) throw sandbox::Gone();
  // Asking after its health takes no credential, so it must not wake a sandbox.
  const bool wakes = call.sandbox->resumes_on_traffic() && !(address.port == kEnvdPort && IsPath(call, "health"));
  if (call.sandbox->paused() && !wakes) throw sandbox::Gone();
  Authorize(call, address.port);
  return ToPort(call, address.port);
}

std::optional<Address> AddressOf(const Call& call) {
  if (auto address = RoutedAddress(call)) return address;
  if (IsSignedTransfer(call)) return Address{FindSigner(call), kEnvdPort};
  return std::nullopt;
}

Task<> ReplyError(Call& call, const Error& error, const std::optional<Address>& address) {
  if (address && dynamic_cast<const sandbox::Gone*>(&error) != nullptr) {
    return ReplyJson(
        call, 502,
        json::object{{"code", 502}, {"message", NotFoundText(call.service, address->id)}, {"sandboxId", address->id}});
  }
  if (error.code() == Code::kInternal) spdlog::warn("{}: {}", Describe(call.request), Quoted(error.what()));
  if (address && address->port == kEnvdPort && IsConnectCall(call)) return ReplyConnectError(call, error);
  const int status = StatusOf(error);
  http::Pairs headers;
  if (status == 429 || status == 503) headers.emplace_back("Retry-After", "1");
  const json::object body{{"code", status}, {"message", ValidUtf8(error.what())}};
  return ReplyJson(call, status, Serialize(body), std::move(headers));
}

}  // namespace

Task<> Handle(Service& service, http::Exchange& exchange) {
  Call call{service, exchange, exchange.request()};
  std::optional<Address> address;
  std::optional<Task<>> apology;
  try {
    if (service.sandboxes.stopping()) throw Error(Code::kUnavailable, "the server is stopping");
    address = AddressOf(call);
    if (address) {
      co_await ToSandbox(call, *address);
    } else {
      co_await ToControlPlane(call);
    }
  } catch (const Error& error) {
    // A reply that has begun is dropped, which is how the SDKs tell a dead sandbox from a finished stream.
    if (!exchange.reply_begun()) apology.emplace(ReplyError(call, error, address));
  }
  if (apology) co_await std::move(*apology);
}

}  // namespace cloche::api
