octet_library(octet_base
  SOURCES child_process.cc files.cc status.cc version.cc
  DEPS absl::status absl::statusor absl::strings absl::str_format Threads::Threads)
set_source_files_properties(version.cc PROPERTIES
  COMPILE_DEFINITIONS OCTET_VERSION="${PROJECT_VERSION}")

add_subdirectory(spec)
add_subdirectory(rpc)
