#pragma once

#include "http/limits.hpp"
#include "http/server.hpp"

namespace cloche::http {

// Serve, with limits other than the stated ones.
Task<> ServeWithin(Limits limits, Fd listener, std::shared_ptr<Tls> tls, Handler handler);

}  // namespace cloche::http
