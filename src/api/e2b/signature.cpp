#include "api/e2b/signature.hpp"

#include <fmt/format.h>

#include "crypto/crypto.hpp"

namespace cloche::api {
namespace {

constexpr std::size_t kLongestExpiration = 20;

// Anyone may set off a search of every sandbox, so what does not depend on the token is done once.
auto SignatureTest(const http::Request& request) {
  const auto hash = crypto::Sha256After(fmt::format("{}:{}:{}:", request.Query("path").value_or(""),
                                                    request.method == "POST" ? "write" : "read",
                                                    request.Query("username").value_or("")));
  const auto expiration = request.Query("signature_expiration");
  const std::string ending = expiration ? ":" + std::string(expiration->substr(0, kLongestExpiration)) : "";
  // A plus sign that the client left unescaped has been read as a space.
  std::string given(request.Query("signature").value_or(""));
  std::ranges::replace(given, ' ', '+');
  const bool well_formed = expiration.value_or("").size() <= kLongestExpiration;
  return [=](const sandbox::Record& record) {
    std::string expected = "v1_" + crypto::Base64(hash(record.access_token + ending));
    std::erase(expected, '=');
    return well_formed && crypto::SameSecret(given, expected);
  };
}

[[noreturn]] void RefuseSignature() { throw Error(Code::kUnauthenticated, "invalid signature"); }

}  // namespace

bool IsSignedTransfer(const Call& call) {
  return call.request.segments == std::vector<std::string>{"files"} && call.request.Query("signature");
}

std::string FindSigner(const Call& call) {
  const auto is_signer = SignatureTest(call.request);
  for (const auto& [id, sandbox] : call.service.sandboxes.all()) {
    if (is_signer(sandbox->record())) return id;
  }
  RefuseSignature();
}

void CheckSignature(const Call& call) {
  if (!SignatureTest(call.request)(call.sandbox->record())) RefuseSignature();
  const auto expiration = QueryNumber(call, "signature_expiration", 0, 1LL << 40);
  if (expiration && Time(std::chrono::seconds(*expiration)) < Now()) {
    throw Error(Code::kUnauthenticated, "signature is already expired");
  }
}

}  // namespace cloche::api
