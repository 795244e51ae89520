find_package(CLI11 REQUIRED)

add_executable(spool_bench main.cpp case.cpp gpu.cpp peak.cpp suites.cpp spool_trial.cpp)
target_include_directories(spool_bench PRIVATE .)
spool_configure(spool_bench)
target_link_libraries(spool_bench PRIVATE spool::spool CLI11::CLI11 fmt::fmt hwy::hwy
  nlohmann_json::nlohmann_json)
set_source_files_properties(peak.cpp PROPERTIES COMPILE_DEFINITIONS "${spool_highway_targets}")
# These only parse and print, and they are slow to optimise.
set_source_files_properties(main.cpp case.cpp suites.cpp PROPERTIES COMPILE_OPTIONS -O1)
if(TARGET spool::sim)
  target_link_libraries(spool_bench PRIVATE spool::sim)
  set_source_files_properties(gpu.cpp PROPERTIES COMPILE_DEFINITIONS SPOOL_HAS_SIM)
endif()

add_executable(spool_bench_ranks ranks/ranks.cpp)
spool_configure(spool_bench_ranks)
target_link_libraries(spool_bench_ranks PRIVATE spool::spool $<TARGET_NAME_IF_EXISTS:spool::sim>)

add_executable(spool_bench_ops ops/ops.cpp)
target_include_directories(spool_bench_ops PRIVATE .)
spool_configure(spool_bench_ops)
target_link_libraries(spool_bench_ops PRIVATE spool::spool nlohmann_json::nlohmann_json)
set_source_files_properties(ops/ops.cpp PROPERTIES COMPILE_OPTIONS -O1)
