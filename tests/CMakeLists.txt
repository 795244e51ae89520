find_package(doctest REQUIRED)

add_library(spool_test_main OBJECT main.cpp)
spool_configure(spool_test_main)
target_link_libraries(spool_test_main PUBLIC doctest::doctest)
target_include_directories(spool_test_main PUBLIC .)
target_compile_definitions(spool_test_main PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
add_custom_target(spool_tests)

# The program test_<folder>, from the sources in one folder, linked with the given libraries.
function(spool_add_test folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(test_${folder} ${sources})
  spool_configure(test_${folder})
  # Tests spend their time inside the library, so optimising them would only slow the build.
  target_compile_options(test_${folder} PRIVATE -O0)
  target_link_libraries(test_${folder} PRIVATE spool_test_main ${ARGN})
  add_test(NAME ${folder} COMMAND test_${folder})
  set_tests_properties(${folder} PROPERTIES LABELS unit)
  add_dependencies(spool_tests test_${folder})
endfunction()

spool_add_test(core spool::kernels hwy::hwy)
target_sources(test_core PRIVATE kernels/arrays.cpp)

# The kernels' float64 definitions are slow without optimisation.
spool_add_test(kernels spool::kernels hwy::hwy)
target_compile_options(test_kernels PRIVATE -O1)
target_include_directories(test_kernels PRIVATE ${PROJECT_SOURCE_DIR}/kernels)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  foreach(isa avx2 sse4 scalar)
    add_test(NAME kernels_${isa} COMMAND test_kernels)
    set_tests_properties(kernels_${isa} PROPERTIES ENVIRONMENT SPOOL_TEST_ISA=${isa})
  endforeach()
endif()

foreach(folder autograd nn optim parallel io examples)
  spool_add_test(${folder} spool::spool $<TARGET_NAME_IF_EXISTS:spool::sim>)
  target_compile_definitions(test_${folder} PRIVATE SPOOL_TESTS="${CMAKE_CURRENT_SOURCE_DIR}")
endforeach()
# The kernels that are tested through their ops, on narrower vectors too.
foreach(folder autograd nn)
  target_sources(test_${folder} PRIVATE kernels/arrays.cpp)
  target_link_libraries(test_${folder} PRIVATE hwy::hwy)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    foreach(isa sse4 scalar)
      add_test(NAME ${folder}_${isa} COMMAND test_${folder} -sf=*vectors_test*,*attention* -tce=*sim:*)
      set_tests_properties(${folder}_${isa} PROPERTIES ENVIRONMENT SPOOL_TEST_ISA=${isa})
    endforeach()
  endif()
endforeach()
foreach(folder autograd optim)
  target_sources(test_${folder} PRIVATE support/failing_new.cpp)
endforeach()
include(autograd/pages.cmake)
target_link_libraries(test_io PRIVATE ZLIB::ZLIB)
target_include_directories(test_examples PRIVATE ${PROJECT_SOURCE_DIR}/examples)
if(SPOOL_BUILD_EXAMPLES)
  add_subdirectory(examples programs)
endif()

# Only these headers need Eigen and DLPack, so the library and the other tests do without them.
find_package(Eigen3 QUIET NO_MODULE)
find_package(dlpack QUIET)
if(TARGET Eigen3::Eigen AND TARGET dlpack::dlpack)
  set(interop_libraries Eigen3::Eigen dlpack::dlpack)
  spool_add_test(interop spool::autograd ${interop_libraries} $<TARGET_NAME_IF_EXISTS:spool::sim>)
  if(TARGET spool::sim)
    set_source_files_properties(interop/streams.cpp PROPERTIES COMPILE_DEFINITIONS SPOOL_SIMULATED)
  endif()
else()
  message(WARNING "Eigen or DLPack is missing, so the tests of spool/interop are left out.")
endif()

add_subdirectory(docs)

# Never built here: this only gives clang-tidy the file's compile command.
add_library(package_program OBJECT EXCLUDE_FROM_ALL package/train.cpp)
spool_configure(package_program)
target_link_libraries(package_program PRIVATE spool::spool)

if(TARGET spool::sim)
  spool_add_test(gpu spool::spool spool::sim)
  spool_gpu_sources(test_gpu gpu/cube.cu gpu/gemm_configs.cu)
  target_include_directories(test_gpu PRIVATE ${PROJECT_SOURCE_DIR}/kernels)
  set_source_files_properties(gpu/vendor_test.cpp gpu/walk_test.cpp PROPERTIES
    COMPILE_OPTIONS -Wno-unknown-pragmas
    COMPILE_DEFINITIONS "$<$<BOOL:${SPOOL_CUDA}>:SPOOL_HAS_CUDA>")
  set_source_files_properties(gpu/gemm_test.cpp gpu/replay_test.cpp PROPERTIES
    COMPILE_DEFINITIONS SPOOL_SIMULATED)
  spool_add_simulated_sources(test_gpu gpu/planted_faults.cu)

  # Its cases corrupt CUDA contexts on purpose, so compute-sanitizer must not run them with test_gpu.
  spool_add_test(platform spool::spool spool::sim)
  spool_gpu_sources(test_platform platform/probe_kernels.cu)
  if(SPOOL_CUDA)
    set_source_files_properties(platform/cuda_errors_test.cpp PROPERTIES
      INCLUDE_DIRECTORIES "${PROJECT_SOURCE_DIR}/kernels;${CUDAToolkit_INCLUDE_DIRS}")
  else()
    set_source_files_properties(platform/cuda_errors_test.cpp PROPERTIES HEADER_FILE_ONLY ON)
  endif()
endif()

if(TARGET spool::sim)
  # The program exports NCCL's entry points itself.
  spool_add_test(nccl spool::spool spool::sim)
  set_target_properties(test_nccl PROPERTIES ENABLE_EXPORTS ON)
  target_include_directories(test_nccl PRIVATE ${PROJECT_SOURCE_DIR}/parallel/src)
  target_compile_definitions(test_nccl PRIVATE SPOOL_TESTS="${CMAKE_CURRENT_SOURCE_DIR}")
  set_source_files_properties(nccl/strict_nccl.cpp PROPERTIES COMPILE_DEFINITIONS SPOOL_SIMULATED)

  set(toolkits ${CUDAToolkit_INCLUDE_DIRS} $ENV{CUDA_HOME}/include /usr/local/cuda/include)
  find_file(SPOOL_NCCL_HEADER nccl.h HINTS ${toolkits})
  find_path(SPOOL_CUDA_HEADERS cuda_runtime.h HINTS ${toolkits})
  if(SPOOL_NCCL_HEADER AND SPOOL_CUDA_HEADERS)
    message(STATUS "Spool checks its declarations of NCCL against ${SPOOL_NCCL_HEADER}")
    set_source_files_properties(nccl/header.cpp PROPERTIES
      COMPILE_DEFINITIONS SPOOL_NCCL_HEADER="${SPOOL_NCCL_HEADER}"
      COMPILE_OPTIONS "-isystem${SPOOL_CUDA_HEADERS};-isystem${SPOOL_CUDA_HEADERS}/cccl")
  endif()
endif()

if(spool_has_mpi)
  add_executable(test_ranks ranks/ranks.cpp ranks/nccl_test.cpp)
  spool_configure(test_ranks)
  target_compile_options(test_ranks PRIVATE -O0)
  target_link_libraries(test_ranks PRIVATE spool_test_main spool::spool
    $<TARGET_NAME_IF_EXISTS:spool::sim>)
  target_compile_definitions(test_ranks PRIVATE SPOOL_TESTS="${CMAKE_CURRENT_SOURCE_DIR}")
  add_dependencies(spool_tests test_ranks)
  add_library(loopback_bind MODULE ranks/loopback_bind.cpp)
  spool_configure(loopback_bind)
  # mpirun loads it, and has no sanitizer runtime.
  target_compile_options(loopback_bind PRIVATE -fno-sanitize=all)
  target_link_options(loopback_bind PRIVATE -fno-sanitize=all)
  add_dependencies(test_ranks loopback_bind)
  set(launch ${PROJECT_SOURCE_DIR}/scripts/local-ranks --preload $<TARGET_FILE:loopback_bind>)
  # Five are too many to sum through shared memory, so they take the way of several machines.
  foreach(count 2 3 5)
    add_test(NAME ranks_${count} COMMAND ${launch} ${count} $<TARGET_FILE:test_ranks>)
  endforeach()
  foreach(fate stalled killed)
    add_test(NAME ranks_${fate} COMMAND ${launch} 2 $<TARGET_FILE:test_ranks> --no-skip -tc=${fate})
    set_tests_properties(ranks_${fate} PROPERTIES FAIL_REGULAR_EXPRESSION "a step ended" TIMEOUT 50)
  endforeach()
  add_test(NAME ranks_nccl COMMAND ${launch} 2 $<TARGET_FILE:test_ranks> --no-skip -tc=nccl)
  set_tests_properties(ranks_nccl PROPERTIES SKIP_REGULAR_EXPRESSION "Skipped: " TIMEOUT 120)
  set_tests_properties(ranks_stalled PROPERTIES PASS_REGULAR_EXPRESSION "2 passed")
  set_tests_properties(ranks_killed PROPERTIES PASS_REGULAR_EXPRESSION "rank 1 .*signal 9")
endif()

add_test(NAME cmake_architectures
  COMMAND ${CMAKE_COMMAND} -P ${CMAKE_CURRENT_SOURCE_DIR}/cmake/architectures_test.cmake)
if(SPOOL_CUDA)
  add_test(NAME cmake_toolkit COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/cmake/toolkit_test
    -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER} -DCUDAToolkit_ROOT=${CUDAToolkit_BIN_DIR}/..)
  set(host_compilers ${CMAKE_CUDA_HOST_COMPILER} ${CMAKE_CXX_COMPILER})
  list(GET host_compilers 0 host_compiler)
  set_tests_properties(cmake_toolkit PROPERTIES ENVIRONMENT SPOOL_TEST_HOST_COMPILER=${host_compiler})
endif()

foreach(way install archive)
  add_test(NAME package_${way} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package/run ${way}
    ${PROJECT_BINARY_DIR} -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}
    "-DCMAKE_CXX_FLAGS=${CMAKE_CXX_FLAGS}")
  set_tests_properties(package_${way} PROPERTIES RESOURCE_LOCK install_manifest)
endforeach()
