cloche_library(policy wire PkgConfig::TOML)
