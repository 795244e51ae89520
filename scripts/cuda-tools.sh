# Tools that not every CUDA Toolkit has, for the scripts beside this one to source.

cuda_tools=${SPOOL_CUDA_TOOLS:-$root/.cache/cuda-tools}

# Installs cuobjdump, nvdisasm, compute-sanitizer and CuTe's headers from conda-forge, once.
install_cuda_tools() {
  [[ -x $cuda_tools/bin/cuobjdump ]] && return
  local conda
  if ! conda=$(command -v micromamba || command -v mamba || command -v conda); then
    echo "NVIDIA's checking tools come from conda-forge: install micromamba." >&2
    return 1
  fi
  echo "Installing NVIDIA's checking tools from conda-forge into $cuda_tools" >&2
  "$conda" create --yes --quiet --no-deps --prefix "$cuda_tools" --channel conda-forge \
    'cuda-cuobjdump>=13' 'cuda-nvdisasm>=13' 'cuda-sanitizer-api>=13' cutlass >&2
}
