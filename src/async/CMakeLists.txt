cloche_library(async base spdlog::spdlog Boost::headers)
target_compile_definitions(async PUBLIC BOOST_ASIO_SEPARATE_COMPILATION BOOST_ASIO_NO_DEPRECATED)
