find_package(GTest REQUIRED)
include(GoogleTest)

octet_library(octet_testing SOURCES testing/fixtures.cc DEPS octet_base GTest::gmock)
target_compile_definitions(octet_testing PRIVATE OCTET_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

foreach(folder common kernels server client worker e2e)
  add_subdirectory(${folder})
endforeach()
