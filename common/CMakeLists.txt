octet_library(octet_base
  SOURCES files.cc status.cc
  DEPS absl::status absl::statusor absl::strings absl::str_format)

add_subdirectory(spec)
add_subdirectory(rpc)
