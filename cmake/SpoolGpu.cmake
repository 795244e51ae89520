# nvcc with the flags that every .cu file needs. Its host compiler is CUDAHOSTCXX, or else
# CMAKE_CUDA_HOST_COMPILER, `default_host_compiler` or the C++ compiler.
function(spool_get_nvcc_command result default_host_compiler)
  if(NOT "$ENV{CUDAHOSTCXX}" STREQUAL "")
    # The cache keeps it for the times when the build tool reruns CMake.
    set(CMAKE_CUDA_HOST_COMPILER "$ENV{CUDAHOSTCXX}" CACHE STRING "nvcc's host compiler" FORCE)
  endif()
  set(candidates ${CMAKE_CUDA_HOST_COMPILER} ${default_host_compiler} ${CMAKE_CXX_COMPILER})
  list(GET candidates 0 host_compiler)
  set(${result} "${CUDAToolkit_NVCC_EXECUTABLE}" -ccbin "${host_compiler}"
    -std=c++20 -O2 --expt-relaxed-constexpr -Xcompiler=-fPIC PARENT_SCOPE)
endfunction()

function(spool_get_nvcc_launcher result)
  if(NOT CMAKE_CUDA_COMPILER_LAUNCHER AND NOT "$ENV{CMAKE_CUDA_COMPILER_LAUNCHER}" STREQUAL "")
    set(CMAKE_CUDA_COMPILER_LAUNCHER "$ENV{CMAKE_CUDA_COMPILER_LAUNCHER}"
      CACHE STRING "Compiler launcher for nvcc" FORCE)
  endif()
  set(launcher ${CMAKE_CUDA_COMPILER_LAUNCHER})
  # By default ccache hashes the output of `nvcc -E`, which has the code of one architecture only.
  # An edit to another's would then return a stale object. Depend mode hashes the source files.
  if(launcher MATCHES "ccache")
    list(PREPEND launcher "${CMAKE_COMMAND}" -E env CCACHE_DEPEND=1)
  endif()
  set(${result} "${launcher}" PARENT_SCOPE)
endfunction()

# Compiles .cu files with nvcc through a custom command, so that no project that uses Spool has to
# enable CMake's CUDA language. spool::kernels carries the settings, in an installation too.
function(spool_add_cuda_sources target)
  get_target_property(gencode_flags spool::kernels SPOOL_CUDA_GENCODE_FLAGS)
  get_target_property(host_compiler spool::kernels SPOOL_CUDA_HOST_COMPILER)
  if(NOT EXISTS "${host_compiler}")  # None was chosen, or Spool was built on another machine.
    set(host_compiler "")
  endif()
  spool_get_nvcc_command(nvcc "${host_compiler}")
  spool_get_nvcc_launcher(launcher)
  set(includes "$<TARGET_PROPERTY:${target},INCLUDE_DIRECTORIES>")
  # nvcc must find the system's headers in their usual order.
  set(includes "$<FILTER:${includes},EXCLUDE,^(/usr/include)?$>")
  set(definitions "$<TARGET_PROPERTY:${target},COMPILE_DEFINITIONS>")
  foreach(source IN LISTS ARGN)
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(GET source STEM stem)
    string(SHA1 digest "${source}")
    string(SUBSTRING ${digest} 0 8 digest)
    set(object "${CMAKE_CURRENT_BINARY_DIR}/${target}.cuda/${stem}.${digest}.o")
    file(MAKE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/${target}.cuda")
    add_custom_command(OUTPUT "${object}"
      COMMAND ${launcher} ${nvcc} ${gencode_flags}
        "$<$<BOOL:${SPOOL_WERROR}>:-Werror=all-warnings>"
        "$<$<BOOL:${includes}>:-I$<JOIN:${includes},;-I>>"
        "$<$<BOOL:${definitions}>:-D$<JOIN:${definitions},;-D>>"
        -MD -MF "${object}.d" -c "${source}" -o "${object}"
      DEPENDS "${source}"
      DEPFILE "${object}.d"
      COMMENT "Building CUDA object ${stem}.cu"
      COMMAND_EXPAND_LISTS VERBATIM)
    target_sources(${target} PRIVATE "${object}")
  endforeach()
endfunction()

# Compiles the same files for the simulator, with the host compiler.
function(spool_add_simulated_sources target)
  foreach(source IN LISTS ARGN)
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(GET source STEM stem)
    string(SHA1 digest "${source}")
    string(SUBSTRING ${digest} 0 8 digest)
    set(wrapper "${CMAKE_CURRENT_BINARY_DIR}/${target}.sim/${stem}.${digest}.cpp")
    file(CONFIGURE OUTPUT "${wrapper}" @ONLY CONTENT
      "#define SPOOL_SIMULATED\n#include \"@source@\"  // NOLINT(bugprone-suspicious-include)\n")
    target_sources(${target} PRIVATE "${wrapper}")
    # As on a GPU, integers wrap and memory has no type.
    set_source_files_properties("${wrapper}" TARGET_DIRECTORY ${target} PROPERTIES
      COMPILE_OPTIONS "-fwrapv;-fno-strict-aliasing;-fno-math-errno;-Wno-unknown-pragmas")
  endforeach()
endfunction()

# Adds your own kernels to a target: for "sim:N", and for "cuda:N" if Spool was built with CUDA.
#   spool_gpu_sources(my_program cube.cu)
function(spool_gpu_sources target)
  target_link_libraries(${target} PRIVATE spool::kernels)
  if(TARGET spool::sim)
    target_link_libraries(${target} PRIVATE spool::sim)
    spool_add_simulated_sources(${target} ${ARGN})
  endif()
  get_target_property(has_cuda spool::kernels SPOOL_HAS_CUDA)
  if(has_cuda)
    spool_add_cuda_sources(${target} ${ARGN})
  endif()
endfunction()
