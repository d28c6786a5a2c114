add_executable(octet-gradients gradients.cc)
target_link_libraries(octet-gradients PRIVATE octet_job)
set_target_properties(octet-gradients PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/profile.cc)
add_executable(octet-profile profile.cc)
target_link_libraries(octet-profile PRIVATE octet_job)
endif()
