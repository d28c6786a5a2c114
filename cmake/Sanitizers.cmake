# The builds of scripts/sanitize.
set(OCTET_SANITIZE "" CACHE STRING "Instrument the code: address (with UBSan) or thread")

if(OCTET_SANITIZE STREQUAL "address")
  set(sanitizers address,undefined)
elseif(OCTET_SANITIZE STREQUAL "thread")
  set(sanitizers thread)
  # mold exports what a shared library also has, whatever the script says.
  add_link_options(-fuse-ld=bfd -Wl,--version-script=${CMAKE_CURRENT_LIST_DIR}/tsan.map)
elseif(OCTET_SANITIZE)
  message(FATAL_ERROR "OCTET_SANITIZE is ${OCTET_SANITIZE}; use address or thread.")
else()
  return()
endif()
add_link_options(-fsanitize=${sanitizers})

# What is left out has the flags of the default build, and so comes from the compiler's cache.
function(octet_instrument folder)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  foreach(target ${targets})
    get_target_property(type ${target} TYPE)
    if(type STREQUAL "INTERFACE_LIBRARY")
      continue()
    endif()
    get_target_property(options ${target} COMPILE_OPTIONS)
    target_compile_options(${target} PRIVATE -fsanitize=${sanitizers} -fno-sanitize-recover=all -g1)
    # Under this macro, protobuf's map fields have another layout than in the system's library.
    if(OCTET_SANITIZE STREQUAL "thread")
      target_compile_options(${target} PRIVATE -U__SANITIZE_THREAD__)
    endif()
    # Optimising instrumented code takes longer than it saves, but for the hot loops.
    if(options MATCHES "-O3")
      target_compile_options(${target} PRIVATE -O2)
    else()
      target_compile_options(${target} PRIVATE -O0)
    endif()
  endforeach()
  get_directory_property(children DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(child ${children})
    octet_instrument(${child})
  endforeach()
endfunction()

# ThreadSanitizer cannot see into OpenMP, so it gets the daemons and not the rank. The tests and
# the generated messages are left out of both.
if(OCTET_SANITIZE STREQUAL "address")
  set(instrumented common kernels server client worker)
else()
  set(instrumented common server worker/daemon)
endif()
foreach(folder ${instrumented})
  cmake_language(EVAL CODE "cmake_language(DEFER CALL octet_instrument ${PROJECT_SOURCE_DIR}/${folder})")
endforeach()
