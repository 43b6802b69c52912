cloche_library(policy wire spdlog::spdlog PkgConfig::TOML)
