# Compiles and runs the C++ in a page. Its blocks are joined in order and, unless they have a main()
# of their own, become the body of one.
function(spool_add_page_test name page)
  set(page ${PROJECT_SOURCE_DIR}/${page})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page})
  file(READ ${page} text)
  set(code "")
  while(text MATCHES "```cpp\n([^`]*)```(.*)")
    string(APPEND code "${CMAKE_MATCH_1}")
    set(text "${CMAKE_MATCH_2}")
  endwhile()
  if(code STREQUAL "")
    message(FATAL_ERROR "${page} has no C++ to test.")
  elseif(NOT code MATCHES "int main\\(")
    set(code "#include <spool/spool.h>\n#include <iostream>\nusing namespace spool;
int main() {\n${code}}\n")
  endif()
  file(CONFIGURE OUTPUT ${name}.cpp CONTENT "@code@" @ONLY)

  add_executable(page_${name} ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
  spool_configure(page_${name})
  set_target_properties(page_${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_compile_options(page_${name} PRIVATE -O0)
  target_link_libraries(page_${name} PRIVATE spool::spool $<TARGET_NAME_IF_EXISTS:spool::sim>)
  add_test(NAME page_${name} COMMAND page_${name})
endfunction()

spool_add_page_test(readme README.md)
spool_add_page_test(guide docs/guide.md)

# The files that the guide reads.
string(REPEAT "up,1,2,3,4,5,6\ndown,6,5,4,3,2,1\n" 10 rows)
file(CONFIGURE OUTPUT train.csv CONTENT "${rows}")
file(CONFIGURE OUTPUT test.csv CONTENT "${rows}")
