cloche_library(launcher wire confine filter spdlog::spdlog)
