cloche_library(sandbox async wire policy storage)
