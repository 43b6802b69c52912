#include "http/tls.hpp"

#include <openssl/err.h>

#include "base/error.hpp"
#include "http/server.hpp"

namespace cloche::http {
namespace {

[[noreturn]] void Fail(const std::string& doing) {
  const unsigned long first = ERR_get_error();
  ERR_clear_error();
  if (ERR_SYSTEM_ERROR(first)) ThrowErrno(doing, ERR_GET_REASON(first));
  const char* const reason = ERR_reason_error_string(first);
  throw Error(Code::kInvalidArgument, doing + ": " + (reason != nullptr ? reason : "it is not valid"));
}

// Without this OpenSSL would prompt on the terminal.
int NoPassphrase(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*data*/) { return -1; }

}  // namespace

Tls::Tls(const std::string& certificate_file, const std::string& key_file)
    : context_(SSL_CTX_new(TLS_server_method()), SSL_CTX_free) {
  SSL_CTX* const context = context_.get();
  if (context == nullptr) Fail("set up TLS");
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
  SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_RELEASE_BUFFERS);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_default_passwd_cb(context, NoPassphrase);
  if (SSL_CTX_use_certificate_chain_file(context, certificate_file.c_str()) != 1) {
    Fail("read the PEM certificate " + certificate_file);
  }
  if (SSL_CTX_use_PrivateKey_file(context, key_file.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context) != 1) {
    Fail("use " + key_file + " as the certificate's unencrypted PEM key");
  }
}

TlsSession Tls::Accept(int socket) const {
  TlsSession session(SSL_new(context_.get()), SSL_free);
  if (!session || SSL_set_fd(session.get(), socket) != 1) Fail("start a TLS session");
  SSL_set_accept_state(session.get());
  return session;
}

std::shared_ptr<Tls> LoadTls(const std::string& certificate_file, const std::string& key_file) {
  return std::make_shared<Tls>(certificate_file, key_file);
}

}  // namespace cloche::http
