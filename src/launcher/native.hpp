#pragma once

#include "launcher/id_lease.hpp"
#include "launcher/settings.hpp"
#include "launcher/tier.hpp"

namespace cloche::launcher {

// Namespaces, cgroups and seccomp on the host's own kernel. The lease must outlive the tier, and the tier its
// sandboxes.
std::unique_ptr<Tier> MakeNativeTier(const Settings& settings, IdLease& lease);

}  // namespace cloche::launcher
