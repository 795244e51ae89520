# Built by bench/run, apart from Spool. TORCH_PREFIX is a conda environment that has libtorch, or
# the directory of an installed PyTorch wheel.
cmake_minimum_required(VERSION 3.25)
project(spool_peers LANGUAGES CXX)

find_package(nlohmann_json REQUIRED)
find_library(TORCH_CPU torch_cpu PATHS ${TORCH_PREFIX}/lib NO_DEFAULT_PATH REQUIRED)
find_library(TORCH torch PATHS ${TORCH_PREFIX}/lib NO_DEFAULT_PATH REQUIRED)
find_library(C10 c10 PATHS ${TORCH_PREFIX}/lib NO_DEFAULT_PATH REQUIRED)
# Conda's LibTorch needs the newer C++ library that was installed with it. A wheel has none.
find_library(STDCXX libstdc++.so.6 PATHS ${TORCH_PREFIX}/lib NO_DEFAULT_PATH)

add_library(peer INTERFACE)
target_compile_features(peer INTERFACE cxx_std_20)
target_compile_definitions(peer INTERFACE BENCH_LIBTORCH)
target_include_directories(peer INTERFACE ..)
target_include_directories(peer SYSTEM INTERFACE
  ${TORCH_PREFIX}/include ${TORCH_PREFIX}/include/torch/csrc/api/include)
# No symbol of libtorch is used, but it loads the CUDA kernels, which register themselves.
target_link_options(peer INTERFACE LINKER:--no-as-needed)
target_link_libraries(peer INTERFACE ${TORCH} ${TORCH_CPU} ${C10} nlohmann_json::nlohmann_json)
if(STDCXX)
  target_link_libraries(peer INTERFACE ${STDCXX})
endif()

add_executable(libtorch_peer libtorch.cpp)
target_link_libraries(libtorch_peer PRIVATE peer)

add_executable(libtorch_ops EXCLUDE_FROM_ALL ../ops/ops.cpp)
target_link_libraries(libtorch_ops PRIVATE peer)
