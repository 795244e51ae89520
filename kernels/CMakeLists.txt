file(GLOB shared_sources CONFIGURE_DEPENDS src/*.cpp)
file(GLOB cpu_sources CONFIGURE_DEPENDS cpu/*.cpp cpu/simd/*.cpp)
spool_add_library(kernels ${shared_sources} ${cpu_sources})
target_include_directories(spool_kernels PRIVATE .)
target_link_libraries(spool_kernels PUBLIC spool::core PRIVATE hwy::hwy Threads::Threads)

# Integer formulas wrap, as they do on a GPU, and no kernel reads errno.
set_source_files_properties(${cpu_sources} PROPERTIES COMPILE_OPTIONS "-fwrapv;-fno-math-errno")
set_source_files_properties(${cpu_sources} PROPERTIES COMPILE_DEFINITIONS "${spool_highway_targets}")
# The processor looks too few instructions ahead to overlap two long formulas by itself.
set_property(SOURCE cpu/simd/formulas.cpp APPEND PROPERTY COMPILE_OPTIONS
  $<$<CXX_COMPILER_ID:GNU>:-fschedule-insns>)
set_property(SOURCE cpu/scalar_formulas.cpp APPEND PROPERTY COMPILE_OPTIONS -funroll-loops)

include(gpu.cmake)
