file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
spool_add_library(optim ${sources})
target_link_libraries(spool_optim PUBLIC spool::nn)
