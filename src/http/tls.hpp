#pragma once

#include <openssl/ssl.h>

#include <memory>
#include <string>

namespace cloche::http {

using TlsSession = std::unique_ptr<SSL, decltype(&SSL_free)>;

class Tls {
 public:
  Tls(const std::string& certificate_file, const std::string& key_file);

  // The handshake happens within the first reads.
  [[nodiscard]] TlsSession Accept(int socket) const;

 private:
  std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> context_;
};

}  // namespace cloche::http
