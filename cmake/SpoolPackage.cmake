# What `cmake --install` and `cpack` make: a package for find_package(spool) that can be moved.

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/spool)

install(TARGETS spool EXPORT spool)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ TYPE INCLUDE)
install(EXPORT spool NAMESPACE spool:: FILE spoolTargets.cmake DESTINATION ${package_dir})
set(manual_dir ${CMAKE_INSTALL_DATAROOTDIR}/doc/spool)
install(FILES CHANGELOG.md LICENSE README.md DESTINATION ${manual_dir})
install(DIRECTORY docs DESTINATION ${manual_dir})

configure_package_config_file(cmake/spoolConfig.cmake.in spoolConfig.cmake
  INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(spoolConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/spoolConfig.cmake ${PROJECT_BINARY_DIR}/spoolConfigVersion.cmake
  DESTINATION ${package_dir})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  include(CPack)
endif()
