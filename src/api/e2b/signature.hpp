#pragma once

#include "api/call.hpp"

// Signed URLs for /files.
namespace cloche::api {

bool IsSignedTransfer(const Call& call);
// A signed URL names no sandbox, so this finds the one whose token signed it. Throws if none did.
std::string FindSigner(const Call& call);
// Throws unless the call's sandbox signed it and it has not expired.
void CheckSignature(const Call& call);

}  // namespace cloche::api
