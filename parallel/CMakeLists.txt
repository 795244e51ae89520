file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
spool_add_library(parallel ${sources})
target_link_libraries(spool_parallel PUBLIC spool::optim PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

# Its time goes to kernels and to waiting, so more optimisation would only slow the build.
target_compile_options(spool_parallel PRIVATE $<$<CONFIG:Release>:-O1>)
set_source_files_properties(src/host_sum.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)

set(MPI_CXX_SKIP_MPICXX ON)
if(NOT DEFINED SPOOL_MPI OR SPOOL_MPI)
  find_package(MPI QUIET COMPONENTS CXX)
endif()
if(MPI_CXX_FOUND)
  set_source_files_properties(src/mpi_session.cpp PROPERTIES COMPILE_DEFINITIONS SPOOL_MPI)
  target_link_libraries(spool_parallel PRIVATE MPI::MPI_CXX)
elseif(SPOOL_MPI)
  message(FATAL_ERROR "SPOOL_MPI needs an MPI library. Install one, or pass -DSPOOL_MPI=OFF.")
endif()
set(spool_has_mpi ${MPI_CXX_FOUND} PARENT_SCOPE)
