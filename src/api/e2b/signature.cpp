#include "api/e2b/signature.hpp"

#include <fmt/format.h>

#include "crypto/crypto.hpp"

namespace cloche::api {
namespace {

// Keeps the search of every sandbox, which anyone may set off, cheap.
constexpr std::size_t kLongestSignedTarget = 16 << 10;

bool IsSignedBy(const http::Request& request, const sandbox::Record& record) {
  std::string text =
      fmt::format("{}:{}:{}:{}", request.Query("path").value_or(""), request.method == "POST" ? "write" : "read",
                  request.Query("username").value_or(""), record.access_token);
  if (const auto expiration = request.Query("signature_expiration")) text.append(":").append(*expiration);
  std::string expected = "v1_" + crypto::Base64(crypto::Sha256(text));
  std::erase(expected, '=');
  // A plus sign that the client left unescaped has been read as a space.
  std::string given(request.Query("signature").value_or(""));
  std::ranges::replace(given, ' ', '+');
  return crypto::SameSecret(given, expected);
}

[[noreturn]] void RefuseSignature() { throw Error(Code::kUnauthenticated, "invalid signature"); }

}  // namespace

bool IsSignedTransfer(const Call& call) {
  return call.request.segments == std::vector<std::string>{"files"} && call.request.Query("signature");
}

std::string FindSigner(const Call& call) {
  if (call.request.target.size() > kLongestSignedTarget) RefuseSignature();
  for (const auto& [id, sandbox] : call.service.sandboxes.all()) {
    if (IsSignedBy(call.request, sandbox->record())) return id;
  }
  RefuseSignature();
}

void CheckSignature(const Call& call) {
  if (!IsSignedBy(call.request, call.sandbox->record())) RefuseSignature();
  const auto expiration = QueryNumber(call, "signature_expiration", 0, 1LL << 40);
  if (expiration && Time(std::chrono::seconds(*expiration)) < Now()) {
    throw Error(Code::kUnauthenticated, "signature is already expired");
  }
}

}  // namespace cloche::api
