# The GPU code in cuda/ is built twice: into spool::kernels for "cuda:N", and as spool::sim.
include(${PROJECT_SOURCE_DIR}/cmake/SpoolGpu.cmake)
file(GLOB_RECURSE gpu_kernels CONFIGURE_DEPENDS cuda/*.cu)
file(GLOB_RECURSE gpu_host_sources CONFIGURE_DEPENDS cuda/*.cpp)
file(GLOB_RECURSE native_sources CONFIGURE_DEPENDS cuda/native/*.cpp)
list(REMOVE_ITEM gpu_host_sources ${native_sources})

target_include_directories(spool_kernels PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/cuda/include>)
install(DIRECTORY cuda/include/ TYPE INCLUDE)

include(${PROJECT_SOURCE_DIR}/cmake/SpoolCudaArchitectures.cmake)
include(${PROJECT_SOURCE_DIR}/cmake/SpoolCudaToolkit.cmake)
option(SPOOL_SIM "Build spool::sim, the GPU simulator" ON)
set(SPOOL_DEFAULT_CUDA_ARCHITECTURES "" CACHE STRING "Used if CMAKE_CUDA_ARCHITECTURES is not set")

set_target_properties(spool_kernels PROPERTIES SPOOL_HAS_CUDA ${SPOOL_CUDA}
  EXPORT_PROPERTIES "SPOOL_HAS_CUDA;SPOOL_CUDA_GENCODE_FLAGS;SPOOL_CUDA_HOST_COMPILER")
if(SPOOL_CUDA)
  if(NOT "$ENV{CUDAARCHS}" STREQUAL "")
    set(CMAKE_CUDA_ARCHITECTURES "$ENV{CUDAARCHS}" CACHE STRING "CUDA architectures")
  endif()
  set(requested "${CMAKE_CUDA_ARCHITECTURES}")
  if(NOT requested)
    set(requested "${SPOOL_DEFAULT_CUDA_ARCHITECTURES}")
  endif()
  spool_detect_gpu_architectures(detected)
  spool_list_nvcc_architectures(supported "${CUDAToolkit_NVCC_EXECUTABLE}")
  spool_get_gencode_flags(gencode_flags "${requested}" "${detected}" "${supported}")
  list(TRANSFORM gencode_flags REPLACE "^.*,code=" "" OUTPUT_VARIABLE codes)
  list(JOIN codes " " codes)
  message(STATUS "Spool's GPU code: ${codes}")

  set(host_compiler "")
  if(CMAKE_CUDA_HOST_COMPILER)
    get_filename_component(host_compiler "${CMAKE_CUDA_HOST_COMPILER}" PROGRAM)
  endif()
  set_target_properties(spool_kernels PROPERTIES
    SPOOL_CUDA_GENCODE_FLAGS "${gencode_flags}" SPOOL_CUDA_HOST_COMPILER "${host_compiler}")
  target_sources(spool_kernels PRIVATE ${gpu_host_sources} ${native_sources})
  set_source_files_properties(${gpu_host_sources} ${native_sources} PROPERTIES
    COMPILE_OPTIONS -Wno-unknown-pragmas)
  spool_add_cuda_sources(spool_kernels ${gpu_kernels})
  set_source_files_properties(src/platforms.cpp PROPERTIES COMPILE_DEFINITIONS SPOOL_CUDA)
  target_link_libraries(spool_kernels PRIVATE ${CMAKE_DL_LIBS})
  if(BUILD_SHARED_LIBS)
    # A user's kernels must be registered with the same copy of the runtime that launches them.
    target_link_libraries(spool_kernels PRIVATE CUDA::cudart INTERFACE $<LINK_ONLY:CUDA::cudart>)
  else()
    target_link_libraries(spool_kernels PRIVATE CUDA::cudart_static)
  endif()
endif()

if(SPOOL_SIM)
  add_subdirectory(sim)
endif()
install(FILES ${PROJECT_SOURCE_DIR}/cmake/SpoolGpu.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/spool)
