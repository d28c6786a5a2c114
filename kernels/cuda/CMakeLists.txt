# A plugin, so that a rank runs CPU jobs, and says what is missing, without NVIDIA's libraries.
file(GLOB sources CONFIGURE_DEPENDS *.cc *.cu delta/*.cu)
add_library(octet_cuda MODULE ${sources})

# These use instructions that only Hopper has, whatever the other kernels are compiled for.
file(GLOB hopper_sources CONFIGURE_DEPENDS hopper/*.cu)
add_library(octet_hopper OBJECT ${hopper_sources})
target_compile_options(octet_hopper
  PRIVATE --expt-relaxed-constexpr -gencode=arch=compute_90a,code=sm_90a)
target_link_libraries(octet_hopper PRIVATE octet_kernels)
set_target_properties(octet_hopper PROPERTIES CUDA_ARCHITECTURES OFF POSITION_INDEPENDENT_CODE ON)

target_include_directories(octet_cuda SYSTEM PRIVATE
  ${CUDNN_FRONTEND_INCLUDE_DIR} ${CUDNN_INCLUDE_DIR} ${CUFILE_INCLUDE_DIR})
target_compile_options(octet_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>)
target_link_libraries(octet_cuda PRIVATE
  octet_hopper octet_kernels absl::strings CUDA::cudart_static CUDA::cublasLt ${CUDNN_LIBRARY}
  ${CMAKE_DL_LIBS})
target_link_options(octet_cuda PRIVATE -Wl,--no-undefined)
set_target_properties(octet_cuda PROPERTIES CXX_VISIBILITY_PRESET hidden CUDA_RUNTIME_LIBRARY None)
