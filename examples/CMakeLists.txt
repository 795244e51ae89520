find_package(CLI11 REQUIRED)

# CLI11 is slow to compile, so the examples reach it through one file.
add_library(example_common STATIC common/command.cpp common/plot.cpp common/training.cpp)
spool_configure(example_common)
target_include_directories(example_common PUBLIC .)
target_link_libraries(example_common PUBLIC spool::spool fmt::fmt PRIVATE CLI11::CLI11)
set_source_files_properties(common/command.cpp PROPERTIES COMPILE_OPTIONS -O0)
if(TARGET spool::sim)
  target_link_libraries(example_common PUBLIC spool::sim)
endif()

file(GLOB programs CONFIGURE_DEPENDS *.cpp)
foreach(source ${programs})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  spool_configure(${name})
  # Their time is spent inside the library.
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE example_common)
endforeach()
