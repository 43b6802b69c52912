cloche_library(storage base SQLite::SQLite3)
