find_package(GTest REQUIRED)
include(GoogleTest)

octet_library(octet_testing SOURCES testing/fixtures.cc DEPS octet_base GTest::gmock)
target_compile_definitions(octet_testing PRIVATE OCTET_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

octet_library(octet_test_programs SOURCES testing/programs.cc DEPS octet_base)
target_compile_definitions(octet_test_programs
  PRIVATE OCTET_PROGRAM_DIR="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")

add_executable(fake_rank testing/fake_rank.cc)
target_link_libraries(fake_rank PRIVATE octet_proto)
set_target_properties(fake_rank PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

octet_library(octet_test_cluster
  SOURCES testing/cluster.cc
  DEPS octet_api octet_rpc octet_test_programs octet_testing)
target_compile_definitions(octet_test_cluster PRIVATE OCTET_FAKE_RANK="$<TARGET_FILE:fake_rank>")
target_compile_options(octet_test_cluster PRIVATE -O0)
add_dependencies(octet_test_cluster fake_rank octet-server octet-worker)

# The programs that the oracle's and the benchmarks' scripts drive.
add_executable(encode_lines oracle/encode_lines.cc)
target_link_libraries(encode_lines PRIVATE octet_tokenizer)
add_executable(prepare_data benchmarks/prepare_data.cc)
target_link_libraries(prepare_data PRIVATE octet_data)
add_executable(large_cluster benchmarks/large_cluster.cc)
target_link_libraries(large_cluster PRIVATE octet_test_cluster CURL::libcurl)
target_compile_options(large_cluster PRIVATE -O0)
set_target_properties(encode_lines large_cluster prepare_data PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

foreach(folder common gpu kernels server client worker e2e fault fuzz deploy)
  add_subdirectory(${folder})
endforeach()
