#include "api/server.hpp"

#include <malloc.h>
#include <spdlog/spdlog.h>

#include <boost/asio/io_context.hpp>

#include "api/routes.hpp"
#include "http/server.hpp"

namespace cloche::api {
namespace {

// The end of any of the server's main tasks is its end; the launcher starts another.
Task<> Vital(Task<> task) {
  try {
    co_await std::move(task);
  } catch (const std::exception& error) {
    spdlog::error("the server stopped: {}", error.what());
  }
  ::_exit(1);
}

Task<> StartAndServe(Service& service, std::shared_ptr<http::Tls> tls, Fd listener) {
  co_await service.sandboxes.Start();
  const http::Handler handler = [&service](http::Exchange& exchange) { return Handle(service, exchange); };
  co_await http::Serve(std::move(listener), std::move(tls), handler);
}

}  // namespace

void RunServer(const ServerSettings& settings, Fd launcher_socket, Fd listener) {
  // Frames come and go by the thousand in a transfer, and each would otherwise be mapped and faulted in anew.
  ::mallopt(M_MMAP_THRESHOLD, 2 << 20);
  ::mallopt(M_TRIM_THRESHOLD, 8 << 20);
  asio::io_context loop(1);
  const Executor executor = loop.get_executor();
  sandbox::Host host(executor, std::move(launcher_socket), std::string("/") + storage::kRecordsFile);
  sandbox::Manager sandboxes(host, settings.config);
  Service service{settings.config, sandboxes, settings.api_key, settings.domain};
  Spawn(executor, Vital(host.launcher().ReadAnswers()));
  Spawn(executor, Vital(StartAndServe(service, settings.tls, std::move(listener))));
  loop.run();
}

}  // namespace cloche::api
