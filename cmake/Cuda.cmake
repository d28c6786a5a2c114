# Finds the CUDA toolkit, cuDNN and its frontend, and sets OCTET_WITH_CUDA.
set(OCTET_CUDA AUTO CACHE STRING "Build the CUDA back end: AUTO (if a toolkit is found), ON or OFF")
set(OCTET_WITH_CUDA OFF)
set(OCTET_CUDA_MAJOR 0)

function(octet_without_cuda reason)
  if(OCTET_CUDA STREQUAL "ON")
    message(FATAL_ERROR "OCTET_CUDA is ON, but ${reason}.")
  endif()
  message(STATUS "Building for the CPU only: ${reason}.")
endfunction()

if(OCTET_CUDA STREQUAL "OFF")
  octet_without_cuda("OCTET_CUDA is OFF")
  return()
endif()

find_program(CMAKE_CUDA_COMPILER nvcc PATHS /usr/local/cuda/bin)
if(NOT CMAKE_CUDA_COMPILER)
  octet_without_cuda("no CUDA toolkit (nvcc) was found")
  return()
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  # The card in this machine, or else Hopper.
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE capability ERROR_QUIET)
  set(architecture 90)
  if(capability MATCHES "^([89]|1[0-9])\\.([0-9])")
    set(architecture ${CMAKE_MATCH_1}${CMAKE_MATCH_2})
  endif()
  set(CMAKE_CUDA_ARCHITECTURES ${architecture} CACHE STRING "GPU architectures to compile for")
endif()
enable_language(CUDA)
# CMake knows this flag of nvcc only from 3.25.2 on.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_EXTENSIONS OFF)
find_package(CUDAToolkit REQUIRED)
if(CUDAToolkit_VERSION VERSION_LESS 12.0)
  octet_without_cuda("the CUDA toolkit is ${CUDAToolkit_VERSION} and 12.0 is needed")
  return()
endif()

set(deps ${PROJECT_SOURCE_DIR}/.deps)
find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h HINTS ${deps}/cudnn-frontend/include)
find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${deps}/cudnn/include ${CUDAToolkit_INCLUDE_DIRS})
find_library(CUDNN_LIBRARY NAMES libcudnn.so.9 HINTS ${deps}/cudnn/lib ${CUDAToolkit_LIBRARY_DIR})
if(NOT (CUDNN_FRONTEND_INCLUDE_DIR AND CUDNN_INCLUDE_DIR AND CUDNN_LIBRARY))
  octet_without_cuda("cuDNN 9 or its frontend is missing, which scripts/build installs")
  return()
endif()

# Only the header: the library is loaded at run time, where there is one.
find_path(CUFILE_INCLUDE_DIR cufile.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ${deps}/cufile)
if(NOT CUFILE_INCLUDE_DIR)
  octet_without_cuda("cufile.h is missing, which scripts/build installs")
  return()
endif()

set(OCTET_WITH_CUDA ON)
set(OCTET_CUDA_MAJOR ${CUDAToolkit_VERSION_MAJOR})
message(STATUS "Building the CUDA back end for ${CMAKE_CUDA_ARCHITECTURES}.")
