add_executable(octet-gradients gradients.cc)
target_link_libraries(octet-gradients PRIVATE octet_job)
set_target_properties(octet-gradients PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
