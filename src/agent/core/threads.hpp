#pragma once

#include <functional>

namespace cloche::agent {

// Runs `work` on a thread of its own, which nothing joins. An exception ends only that work.
void StartThread(std::function<void()> work);

}  // namespace cloche::agent
