cloche_library(crypto base OpenSSL::Crypto)
