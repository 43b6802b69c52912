#pragma once

#include "http/client_exchange.hpp"

namespace cloche::http {

// Exchange::Forward. The upstream is closed, and no longer in use, by the time this returns or throws.
Task<> ForwardExchange(ClientExchange& client, Upstream& upstream, Pairs headers,
                       std::function<void(Pairs&)> edit_reply);

}  // namespace cloche::http
