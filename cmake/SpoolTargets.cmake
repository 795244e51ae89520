# Settings that all of Spool's own targets share. None of them reaches a user's targets.
function(spool_configure target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF POSITION_INDEPENDENT_CODE ON)
  # Options structs are filled by designated initialisers, which leave the rest at their defaults.
  set(warnings -Wall -Wextra -Wno-missing-field-initializers $<$<BOOL:${SPOOL_WERROR}>:-Werror>)
  # GCC 12 reports an overlap that cannot happen in `"text" + std::string`.
  list(APPEND warnings $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)
  # Clang 19 reports a deprecated call inside libstdc++ 12's own std::stable_sort.
  list(APPEND warnings $<$<CXX_COMPILER_ID:Clang>:-Wno-deprecated-declarations>)
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:CXX>:${warnings};-fno-semantic-interposition>")
  # GCC clears small objects with `rep stos`, whose start-up is a tenth of the cost of a small op.
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    target_compile_options(${target} PRIVATE
      $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-mstringop-strategy=libcall>)
  endif()
endfunction()

# All that `cmake --install` needs.
add_custom_target(spool_libraries)

# One folder's library, spool::<name>, with its public headers in include/.
function(spool_add_library name)
  add_library(spool_${name} ${ARGN})
  add_library(spool::${name} ALIAS spool_${name})
  spool_configure(spool_${name})
  set_target_properties(spool_${name} PROPERTIES EXPORT_NAME ${name} INSTALL_RPATH $ORIGIN
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  # Static and shared libraries then have the same objects, so that a switch only links.
  set_target_properties(spool_${name} PROPERTIES DEFINE_SYMBOL "")
  target_link_libraries(spool_${name} PRIVATE fmt::fmt)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/include)
    target_include_directories(spool_${name} PUBLIC
      $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
      $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
    install(DIRECTORY include/ TYPE INCLUDE)
  endif()
  install(TARGETS spool_${name} EXPORT spool)
  add_dependencies(spool_libraries spool_${name})
endfunction()

# Highway's other targets are slower than these on any machine, or have no fixed vector length.
set(spool_highway_targets
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV)")
