file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
spool_add_library(io ${sources})
target_link_libraries(spool_io PUBLIC spool::optim
  PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> ZLIB::ZLIB Threads::Threads)
