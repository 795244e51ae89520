find_package(Boost REQUIRED COMPONENTS context)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
spool_add_library(sim STATIC ${sources} ${gpu_host_sources} ${gpu_kernels})
target_include_directories(spool_sim PRIVATE ..)
target_compile_definitions(spool_sim PRIVATE SPOOL_SIMULATED)
target_link_libraries(spool_sim PUBLIC spool::kernels PRIVATE Boost::context)
set_source_files_properties(${gpu_kernels} PROPERTIES LANGUAGE CXX)
set_source_files_properties(scheduler.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)

# As on a GPU, integers wrap and memory has no type. -O3 would only unroll the checks.
target_compile_options(spool_sim PRIVATE
  -fwrapv -fno-strict-aliasing -fno-math-errno -Wno-unknown-pragmas $<$<CONFIG:Release>:-O2>
  $<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>)

# Nothing in a program refers to the simulator, so the linker has to be told to keep it.
target_link_options(spool_sim INTERFACE LINKER:--undefined=spool_install_sim)
