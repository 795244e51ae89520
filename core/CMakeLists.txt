file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
spool_add_library(core ${sources})
target_link_libraries(spool_core PRIVATE Threads::Threads)
