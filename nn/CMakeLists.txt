file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
spool_add_library(nn ${sources})
target_link_libraries(spool_nn PUBLIC spool::autograd)
