cloche_library(http async OpenSSL::SSL ZLIB::ZLIB)
