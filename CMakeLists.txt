cmake_minimum_required(VERSION 3.25)
project(spool VERSION 0.1.0 LANGUAGES CXX)

option(SPOOL_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(SPOOL_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(SPOOL_BUILD_BENCH "Build the benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(SPOOL_WERROR "Treat compiler warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

include(GNUInstallDirs)
include(cmake/SpoolTargets.cmake)

find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(hwy REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)

# Each folder sees only those before it.
add_subdirectory(core)
add_subdirectory(kernels)
add_subdirectory(autograd)
add_subdirectory(nn)
add_subdirectory(optim)
add_subdirectory(parallel)
add_subdirectory(io)

add_library(spool INTERFACE)
add_library(spool::spool ALIAS spool)
target_include_directories(spool INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(spool INTERFACE spool::parallel spool::io)
include(cmake/SpoolPackage.cmake)

if(SPOOL_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()

if(SPOOL_BUILD_BENCH)
  add_subdirectory(bench)
endif()

if(SPOOL_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
