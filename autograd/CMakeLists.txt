file(GLOB sources CONFIGURE_DEPENDS src/*.cpp ops/*.cpp)
spool_add_library(autograd ${sources})
target_include_directories(spool_autograd PRIVATE src)
target_link_libraries(spool_autograd PUBLIC spool::kernels
  PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
