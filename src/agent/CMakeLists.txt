cloche_library(agent base wire confine)

# These run inside any image, so they need nothing from it.
function(cloche_guest_program name source)
  add_executable(${name}_program ${source})
  target_link_libraries(${name}_program PRIVATE agent)
  target_link_options(${name}_program PRIVATE -static -s)
  set_target_properties(${name}_program PROPERTIES OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${CLOCHE_RUNTIME_DIR})
endfunction()

cloche_guest_program(agent main.cpp)
cloche_guest_program(sudo sudo/main.cpp)
