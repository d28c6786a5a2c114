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

# build/faulty has Octet's programs with a rank that can spoil its training. They find each other by
# their folder, so the others are copied there.
add_library(octet_faulty_backend OBJECT testing/faulty_backend.cc)
target_link_libraries(octet_faulty_backend PUBLIC octet_job)
add_executable(faulty_rank)
target_link_libraries(faulty_rank PRIVATE octet_faulty_backend octet_rank_program)
set_target_properties(faulty_rank PROPERTIES
  OUTPUT_NAME octet-rank RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/faulty)
add_custom_target(faulty_programs ALL
  COMMAND ${CMAKE_COMMAND} -E copy_if_different $<TARGET_FILE:octet> $<TARGET_FILE:octet-server>
          $<TARGET_FILE:octet-worker> ${PROJECT_BINARY_DIR}/faulty
  DEPENDS faulty_rank octet octet-server octet-worker)

# The programs that the oracle's and the benchmarks' scripts drive.
add_executable(encode_lines oracle/encode_lines.cc)
target_link_libraries(encode_lines PRIVATE octet_tokenizer)
add_executable(prepare_data benchmarks/prepare_data.cc)
target_link_libraries(prepare_data PRIVATE octet_data)
add_executable(large_cluster benchmarks/large_cluster.cc)
target_link_libraries(large_cluster PRIVATE octet_test_cluster CURL::libcurl)
target_compile_options(large_cluster PRIVATE -O0)
add_executable(time_ops benchmarks/time_ops.cc)
target_link_libraries(time_ops PRIVATE octet_cuda_plugin)
set_target_properties(encode_lines large_cluster prepare_data time_ops PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

foreach(folder common gpu kernels server client worker e2e fault fuzz deploy)
  add_subdirectory(${folder})
endforeach()
