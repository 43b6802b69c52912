cloche_library(wire base Boost::json)
