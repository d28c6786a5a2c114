# octet_library(NAME SOURCES ... [DEPS ...] [HOT]): one static library. HOT optimises it fully.
function(octet_library name)
  cmake_parse_arguments(ARG "HOT" "" "SOURCES;DEPS" ${ARGN})
  add_library(${name} STATIC ${ARG_SOURCES})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PUBLIC ${ARG_DEPS})
  if(ARG_HOT)
    target_compile_options(${name} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O3>)
  endif()
endfunction()

# The same for sources that register themselves, such as kernels. Nothing refers to them, so the
# linker is told to keep them all. They are compiled as NAME_objects.
function(octet_registering_library name)
  octet_library(${name}_objects ${ARGN})
  add_library(${name} INTERFACE)
  target_link_libraries(${name} INTERFACE "$<LINK_LIBRARY:WHOLE_ARCHIVE,${name}_objects>")
endfunction()

# octet_test(NAME SOURCES ... [DEPS ...]): a GoogleTest program in build/tests/bin.
function(octet_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;DEPS" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  target_link_libraries(${name} PRIVATE ${ARG_DEPS} octet_testing GTest::gmock GTest::gtest_main)
  target_compile_options(${name} PRIVATE -O0)
  set(seconds 300)
  if(OCTET_SANITIZE)
    # Instrumented code runs up to ten times as long.
    set(seconds 900)
  endif()
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                       PROPERTIES TIMEOUT ${seconds} LABELS ${name})
endfunction()
