# How ./run, .ci/run and scripts/gpu-bundle configure and build. Set `root` before sourcing it.

build=${SPOOL_BUILD_DIR:-$root/build}

# Machine code for the A100 and the H100, and PTX for other GPUs, unless the user names others.
portable_architectures_option='-DSPOOL_DEFAULT_CUDA_ARCHITECTURES=80;90'

# Makes every later CMake call use ccache if it is installed. An empty variable opts out.
enable_ccache() {
  command -v ccache >/dev/null || return 0
  export CMAKE_CXX_COMPILER_LAUNCHER=${CMAKE_CXX_COMPILER_LAUNCHER-ccache}
  export CMAKE_CUDA_COMPILER_LAUNCHER=${CMAKE_CUDA_COMPILER_LAUNCHER-ccache}
}

# configure_build [CMAKE ARGS]. A new build directory gets GPU code for this machine only.
configure_build() {
  local defaults=() user_arguments
  read -ra user_arguments <<<"${SPOOL_CMAKE_ARGS:-}"
  [[ -f $build/CMakeCache.txt ]] || defaults=(-G Ninja -DSPOOL_DEFAULT_CUDA_ARCHITECTURES=native)
  enable_ccache
  cmake -S "$root" -B "$build" --log-level=WARNING "${defaults[@]}" "$@" "${user_arguments[@]}" >/dev/null
}

# Builds the given targets, or all.
build_targets() { cmake --build "$build" --parallel "$(nproc)" ${1:+--target "$@"} >&2; }
