cloche_library(base)
