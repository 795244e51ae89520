# Finds the CUDA Toolkit, checks that it works, and defines the option SPOOL_CUDA.

# Sets `result` to nvcc's output if it cannot compile a kernel, and otherwise to an empty string.
function(spool_trial_compile_cuda result)
  set(${result} "" PARENT_SCOPE)
  spool_get_nvcc_command(command "")
  set(cache_key "${CUDAToolkit_VERSION};${command}")
  if(cache_key STREQUAL "${SPOOL_VERIFIED_NVCC_COMMAND}")
    return()
  endif()
  set(includes core/include kernels/include kernels/cuda/include)
  list(TRANSFORM includes PREPEND "-I${PROJECT_SOURCE_DIR}/")
  execute_process(
    COMMAND ${command} -gencode=arch=compute_80,code=compute_80 ${includes}
      -c "${PROJECT_SOURCE_DIR}/cmake/cuda_probe.cu" -o "${CMAKE_CURRENT_BINARY_DIR}/cuda_probe.o"
    RESULT_VARIABLE status OUTPUT_VARIABLE output ERROR_VARIABLE output)
  if(status EQUAL 0)
    set(SPOOL_VERIFIED_NVCC_COMMAND "${cache_key}" CACHE INTERNAL "")
  else()
    list(JOIN command " " command)
    string(SUBSTRING "${output}" 0 2000 output)
    string(REPLACE "\n" "\n  " output "${output}")  # message() does not wrap indented lines.
    set(${result} "  ${command}\n  ${output}\n  Exit status: ${status}" PARENT_SCOPE)
  endif()
endfunction()

set(cuda_problem "")
if(NOT DEFINED SPOOL_CUDA OR SPOOL_CUDA)
  find_package(CUDAToolkit 12.0 QUIET)
  if(CUDAToolkit_FOUND AND CUDAToolkit_NVCC_EXECUTABLE)
    spool_trial_compile_cuda(nvcc_output)
    if(NOT nvcc_output STREQUAL "")
      string(CONCAT cuda_problem "nvcc ${CUDAToolkit_VERSION} cannot compile Spool's kernels. "
        "Set CUDAHOSTCXX to a host compiler that it supports, or CUDAToolkit_ROOT to a newer "
        "toolkit.\n${nvcc_output}")
      if(NOT SPOOL_CUDA)
        message(WARNING "Building without CUDA; pass -DSPOOL_CUDA=ON to retry. ${cuda_problem}")
      endif()
    endif()
  else()
    set(cuda_problem "CUDA Toolkit 12 or newer is missing. Set CUDAToolkit_ROOT to its directory.")
  endif()
endif()
if(SPOOL_CUDA AND cuda_problem)
  message(FATAL_ERROR "SPOOL_CUDA is ON; pass -DSPOOL_CUDA=OFF to build without it. ${cuda_problem}")
endif()
set(cuda_works ON)
if(cuda_problem)
  set(cuda_works OFF)
endif()
option(SPOOL_CUDA "Build the CUDA back end" ${cuda_works})
