cloche_library(api sandbox http crypto)
