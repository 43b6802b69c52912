#include "api/e2b/new_sandbox.hpp"

#include "base/text.hpp"

namespace cloche::api {
namespace {

constexpr std::int64_t kDefaultLifetimeS = 300;
constexpr std::int64_t kLongestRetentionS = 100LL * 366 * 24 * 3600;
constexpr std::size_t kLongestHost = 255;

bool IsEmpty(const json::value& value) {
  return value.is_null() || (value.is_array() && value.get_array().empty()) ||
         (value.is_object() && value.get_object().empty());
}

void RefuseIfSet(const Fields& fields, std::initializer_list<std::string_view> names, std::string_view reason) {
  for (const std::string_view name : names) {
    const json::value* value = fields.object().if_contains(name);
    if (value != nullptr && !IsEmpty(*value)) fields.Refuse(name, reason);
  }
}

void ReadNetwork(const Fields& network, sandbox::Record& record) {
  network.AllowOnly({"allowOut", "denyOut", "rules", "egressProxy", "dnsServers", "allowPublicTraffic",
                     "maskRequestHost", "httpsPorts", "exposeLocalhostPorts"});
  record.deny_out = ReadEgress(network);
  RefuseIfSet(network, {"httpsPorts"}, "is not implemented: a sandbox's ports are reached by plain HTTP");
  if (network.OptionalBool("exposeLocalhostPorts") == false) {
    network.Refuse("exposeLocalhostPorts", "cannot be false: every port of a sandbox is on its loopback device");
  }
  record.options.public_ports = network.OptionalBool("allowPublicTraffic").value_or(record.options.public_ports);
  record.masked_host = network.OptionalString("maskRequestHost").value_or("");
  const auto printable = [](char letter) { return letter > ' ' && letter <= '~'; };
  if (record.masked_host.size() > kLongestHost || !std::ranges::all_of(record.masked_host, printable)) {
    network.Refuse("maskRequestHost", "must be a host name, with an optional port");
  }
}

void ReadLifecycle(const Fields& body, sandbox::Record& record) {
  record.lifetime = ReadLifetime(body);
  record.auto_pause = body.Bool("autoPause");
  body.Object("autoResume").AllowOnly({"enabled"});
  record.auto_resume = body.Object("autoResume").Bool("enabled");
  record.auto_pause_files_only = record.auto_pause && body.OptionalBool("autoPauseMemory") == false;
  const std::chrono::duration<double, std::chrono::days::period> retention(record.options.retain_days);
  if (retention.count() > 0) record.retention = std::chrono::ceil<std::chrono::milliseconds>(retention);
  ReadRetention(body, record);
}

void ReadSize(const Fields& body, policy::Options& options) {
  using wire::kLeastLimits;
  using wire::kMostLimits;
  if (const auto cpus = body.OptionalInteger("cpuCount", 1, kMostLimits.millicpus / 1000)) {
    options.cpus = static_cast<double>(*cpus);
  }
  options.memory_mb =
      body.OptionalInteger("memoryMB", kLeastLimits.memory_mb, kMostLimits.memory_mb).value_or(options.memory_mb);
}

}  // namespace

bool IsBuiltInTemplate(std::string_view name) { return name == "base" || name == "code-interpreter-v1"; }

std::chrono::seconds ReadLifetime(const Fields& body) {
  return std::chrono::seconds(
      body.OptionalInteger("timeout", 0, sandbox::kLongestLifetime.count()).value_or(kDefaultLifetimeS));
}

void ReadRetention(const Fields& body, sandbox::Record& record) {
  if (!body.object().contains("pausedRetentionSeconds")) return;
  const auto seconds = body.OptionalInteger("pausedRetentionSeconds", 1, kLongestRetentionS);
  record.retention.reset();
  if (seconds) record.retention = std::chrono::seconds(*seconds);
}

std::vector<std::string> ReadEgress(const Fields& network) {
  RefuseIfSet(network, {"allowOut", "rules", "egressProxy", "dnsServers"},
              "is not implemented: sandboxes have no network (the option 'network' is always 'none')");
  return network.Strings("denyOut");
}

NewSandbox ReadNewSandbox(const Fields& body, const Service& service) {
  if (body.Has("mcp")) body.Refuse("mcp", "is not implemented: there is no MCP gateway template");
  body.AllowOnly({"templateID", "timeout", "metadata", "envVars", "secure", "allow_internet_access", "network",
                  "autoPause", "autoPauseMemory", "autoResume", "pausedRetentionSeconds", "cpuCount", "memoryMB",
                  "volumeMounts", "iam"});
  RefuseIfSet(body, {"volumeMounts", "iam"}, "is not implemented");
  // Read for its type alone: every sandbox gets tokens, since one shared port cannot route without them.
  (void)body.OptionalBool("secure");

  NewSandbox wanted;
  sandbox::Record& record = wanted.record;
  record.template_id = body.String("templateID");
  const sandbox::Snapshot* snapshot = nullptr;
  if (!IsBuiltInTemplate(record.template_id)) {
    snapshot = service.sandboxes.snapshots().Find(record.template_id);
    if (snapshot == nullptr) {
      throw Error(Code::kNotFound, "'templateID' names no template or snapshot: " + Quoted(record.template_id) +
                                       ". The templates are 'base' and 'code-interpreter-v1'");
    }
    wanted.snapshot_id = snapshot->id;
  }
  record.metadata = ReadStringMap(body, "metadata");
  record.options =
      policy::ResolveOptions(service.config, record.metadata, snapshot == nullptr ? nullptr : &snapshot->options);
  // True means whatever the profile gives, because SDKs send it unasked.
  (void)body.OptionalBool("allow_internet_access");
  ReadSize(body, record.options);
  ReadLifecycle(body, record);
  ReadNetwork(body.Object("network"), record);
  wanted.environment = ReadEnvironment(body, "envVars");
  return wanted;
}

}  // namespace cloche::api
