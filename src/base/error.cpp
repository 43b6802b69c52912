#include "base/error.hpp"

#include <algorithm>
#include <array>
#include <system_error>

namespace cloche {
namespace {

constexpr auto kNames = std::to_array<std::string_view>(
    {"invalid_argument", "unauthenticated", "permission_denied", "not_found", "already_exists", "failed_precondition",
     "too_large", "no_space", "resource_exhausted", "unavailable", "deadline_exceeded", "unimplemented", "internal"});
static_assert(kNames.size() == static_cast<std::size_t>(Code::kInternal) + 1);

}  // namespace

std::string_view NameOf(Code code) { return kNames.at(static_cast<std::size_t>(code)); }

Code CodeNamed(std::string_view name) {
  const auto* found = std::ranges::find(kNames, name);
  return found == kNames.end() ? Code::kInternal : static_cast<Code>(found - kNames.begin());
}

Code CodeOfErrno(int number) {
  switch (number) {
    case ENOENT:
    case ESRCH:
      return Code::kNotFound;
    case EEXIST:
    case ENOTEMPTY:
      return Code::kAlreadyExists;
    case EACCES:
    case EPERM:
    case EROFS:
      return Code::kPermissionDenied;
    case EINVAL:
    case EISDIR:
    case ENOTDIR:
    case ELOOP:
    case ENAMETOOLONG:
    case ENOEXEC:
    case E2BIG:
      return Code::kInvalidArgument;
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
      return Code::kNoSpace;
    case EAGAIN:
    case ENOMEM:
    case EMFILE:
    case ENFILE:
      return Code::kResourceExhausted;
    default:
      return Code::kInternal;
  }
}

void ThrowErrno(std::string_view doing, int number) {
  throw Error(CodeOfErrno(number), std::string(doing) + ": " + std::generic_category().message(number));
}

}  // namespace cloche
