#include "cli/instance.hpp"

#include <openssl/crypto.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>

#include "api/server.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "cli/data_dir.hpp"
#include "cli/installation.hpp"
#include "http/server.hpp"
#include "launcher/launcher.hpp"

namespace cloche::cli {
namespace {

// Ids for sandboxes that are still ending when their successors start.
constexpr std::int64_t kSpareCapacity = 16;

void LogToStderr(spdlog::level::level_enum level) {
  auto logger = std::make_shared<spdlog::logger>("cloche", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  logger->set_pattern("%Y-%m-%dT%H:%M:%S.%eZ %l: %v", spdlog::pattern_time_type::utc);
  logger->set_level(level);
  spdlog::set_default_logger(std::move(logger));
}

launcher::Settings SettingsFor(const policy::Config& config) {
  return {.image = EnsureImage(config),
          .image_dir = std::filesystem::absolute(config.image_dir),
          .runtime_dir = RuntimeDir(),
          .capacity = static_cast<std::uint32_t>(config.max_sandboxes + config.pool_size + kSpareCapacity),
          .memory_reserve_mb = config.memory_reserve_mb,
          .disk_reserve_mb = config.disk_reserve_mb,
          .waivers = config.waive};
}

std::string DomainFor(const policy::Config& config, int port) {
  if (config.domain.empty()) return "localhost:" + std::to_string(port);
  std::string domain = Lower(config.domain);
  if (domain.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789.-:") != std::string::npos) {
    throw Error(Code::kInvalidArgument, "'domain' must be a host name with an optional port, not " + Quoted(domain));
  }
  return domain;
}

// Where a client on this machine finds it.
std::string UrlOf(const http::Listener& listener, bool encrypted) {
  std::string host = listener.host;
  if (host == "0.0.0.0") host = "127.0.0.1";
  if (host == "[::]") host = "[::1]";
  return fmt::format("{}://{}:{}", encrypted ? "https" : "http", host, listener.port);
}

void RunInstance(const launcher::Settings& settings, const api::ServerSettings& server, const Fd& listener,
                 const std::function<void()>& on_started) {
  // The server has no files to load OpenSSL's configuration from.
  OPENSSL_init_crypto(OPENSSL_INIT_LOAD_CONFIG, nullptr);
  const auto server_main = [&](Fd socket, Fd listening) {
    api::RunServer(server, settings.image.filename(), std::move(socket), std::move(listening));
  };
  launcher::Run(settings, listener, server_main, on_started);
}

std::string CommandLine() {
  const std::string words = ReadFile("/proc/self/cmdline");
  std::string line;
  for (std::size_t at = 0; at < words.size(); at = words.find('\0', at) + 1) {
    line += " " + ShellQuoted(at == 0 ? std::filesystem::read_symlink("/proc/self/exe").string() : words.c_str() + at);
  }
  return line;
}

}  // namespace

void RequireRoot() {
  if (::geteuid() == 0) return;
  throw Error(Code::kPermissionDenied, "building sandboxes takes root. Run:\n\n  sudo" + CommandLine() + "\n");
}

void Serve(const policy::Config& config) {
  LogToStderr(spdlog::level::info);
  const DataDir data_dir(config.data_dir);
  const http::Listener listener = http::Listen(config.listen);
  const api::ServerSettings server{config, data_dir.EstablishApiKey(), DomainFor(config, listener.port),
                                   config.tls_cert.empty() ? nullptr : http::LoadTls(config.tls_cert, config.tls_key)};
  launcher::Settings settings = SettingsFor(config);
  settings.disk_dir = data_dir.path();
  settings.records_dir = data_dir.records();
  RunInstance(settings, server, listener.socket, [&] {
    const std::string url = UrlOf(listener, server.tls != nullptr);
    data_dir.PublishUrl(url);
    spdlog::info("listening on {}; 'cloche env' prints what the SDKs need", url);
  });
}

TemporaryInstance::TemporaryInstance(policy::Config config) : api_key_(NewApiKey()) {
  config.max_sandboxes = 1;
  config.pool_size = 0;
  for (auto& [name, options] : config.profiles) {
    options.warm_start = options.hibernate_on_timeout = false;
    options.idle_s = 0;
  }
  launcher::Settings settings = SettingsFor(config);
  settings.capacity = 1;
  settings.zygote = false;
  settings.disk_dir = settings.image;
  const http::Listener listener = http::Listen("127.0.0.1:0");
  url_ = UrlOf(listener, false);
  auto [failure, report] = MakePipe();
  const pid_t parent = ::getpid();
  launcher_ = Sys("start the launcher", [] { return ::fork(); });
  if (launcher_ == 0) {
    try {
      // In a session of its own, so that Ctrl-C reaches the parent alone, which then ends things in order.
      if (::setsid() < 0 || ::prctl(PR_SET_PDEATHSIG, SIGTERM, 0, 0, 0) != 0 || ::getppid() != parent) ::_exit(1);
      LogToStderr(spdlog::level::warn);
      RunInstance(settings, {config, api_key_, DomainFor(config, listener.port)}, listener.socket,
                  [&] { report = Fd(); });
    } catch (const std::exception& error) {
      (void)!::write(report ? report.get() : STDERR_FILENO, error.what(), std::string_view(error.what()).size());
    }
    ::_exit(0);
  }
  report = Fd();
  if (const std::string said = ReadAll(failure.get()); !said.empty()) {
    ::waitpid(launcher_, nullptr, 0);
    throw Error(Code::kFailedPrecondition, said);
  }
}

TemporaryInstance::~TemporaryInstance() {
  ::kill(launcher_, SIGTERM);
  TEMP_FAILURE_RETRY(::waitpid(launcher_, nullptr, 0));
}

}  // namespace cloche::cli
