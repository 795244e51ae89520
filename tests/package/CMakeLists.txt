# A user's project. It takes Spool from SPOOL_GIT_URL if that is set, or else from an installation.
cmake_minimum_required(VERSION 3.25)
project(user LANGUAGES CXX)

if(SPOOL_GIT_URL)
  set(flags_before "${CMAKE_CXX_FLAGS}|${CMAKE_BUILD_TYPE}|${CMAKE_CXX_STANDARD}")
  include(FetchContent)
  FetchContent_Declare(spool GIT_REPOSITORY ${SPOOL_GIT_URL} GIT_TAG ${SPOOL_GIT_TAG})
  FetchContent_MakeAvailable(spool)
  if(TARGET spool_tests OR TARGET demo OR
     NOT flags_before STREQUAL "${CMAKE_CXX_FLAGS}|${CMAKE_BUILD_TYPE}|${CMAKE_CXX_STANDARD}")
    message(FATAL_ERROR "As a subproject, Spool must add no tests or examples, and set no flags.")
  endif()
else()
  find_package(spool 0.1 REQUIRED)
endif()

add_executable(train train.cpp)
target_link_libraries(train PRIVATE spool::spool)
if(TARGET spool::sim)
  target_link_libraries(train PRIVATE spool::sim)
  target_compile_definitions(train PRIVATE WITH_SIM)
endif()
