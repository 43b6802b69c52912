add_library(confine STATIC confine.cpp)
target_link_libraries(confine PUBLIC base)

add_library(filter STATIC filter.cpp)
target_link_libraries(filter PUBLIC base PkgConfig::SECCOMP)

# The image's Python loads this, so it must not need the host's C++ library.
add_library(zygote_library MODULE zygote.cpp standby.cpp standby_descriptors.cpp standby_threads.cpp)
target_link_libraries(zygote_library PRIVATE confine)
target_link_options(zygote_library PRIVATE -static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL -Wl,--no-undefined)
set_target_properties(zygote_library PROPERTIES OUTPUT_NAME confine LIBRARY_OUTPUT_DIRECTORY ${CLOCHE_RUNTIME_DIR})
