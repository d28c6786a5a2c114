# shellcheck shell=bash
# What the scripts share. Sourced from the root of the checkout.

say() { echo "octet: $*" >&2; }

fail() {
  say "$@"
  exit 2
}

# AUTO builds the CUDA back end if there is a toolkit, ON requires one, and OFF ignores it.
export OCTET_CUDA=${OCTET_CUDA:-AUTO}
[[ $OCTET_CUDA =~ ^(AUTO|ON|OFF)$ ]] || fail "OCTET_CUDA is $OCTET_CUDA; use AUTO, ON or OFF"

# OFF leaves the Parquet reader, and so Arrow, out of the build and the package.
export OCTET_PARQUET=${OCTET_PARQUET:-ON}
[[ $OCTET_PARQUET =~ ^(ON|OFF)$ ]] || fail "OCTET_PARQUET is $OCTET_PARQUET; use ON or OFF"

export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}

if ! command -v nvcc >/dev/null && [[ -x /usr/local/cuda/bin/nvcc ]]; then
  export PATH=$PATH:/usr/local/cuda/bin
fi

# Everything but the tests.
build_programs() { cmake --build "$1" --target kernels/all server/all client/all worker/all; }
