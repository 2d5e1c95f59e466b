# For rattler-build, in an unpacked release tarball.
package:
  name: libgpuctx
  version: 0.3.0

source:
  path: ../..

build:
  number: 0
  string: cuda${{ cuda | version_to_buildstring }}_h${{ hash }}_0
  script:
    # With a folder named, configure fails if CUDA is not there.
    - ./configure --prefix="$PREFIX" --with-cuda="$PREFIX" --disable-static --without-mpi NVCC=no
    - make -j"$CPU_COUNT" install noinst_PROGRAMS=
    - rm "$PREFIX/lib/libgpuctx.la"

requirements:
  build:
    - ${{ compiler("c") }}
    - ${{ stdlib("c") }}
    - make
  host:
    - cuda-version ${{ cuda }}.*
    - cuda-cudart-dev
    - cuda-crt-dev_${{ target_platform }}
    - cuda-nvtx-dev
  # NVTX is only headers.
  ignore_run_exports:
    from_package: [cuda-nvtx-dev]
  run_exports:
    - ${{ pin_subpackage("libgpuctx", upper_bound="x") }}

tests:
  - script:
      - GPUCTX_BACKEND=host gpuctx-info

about:
  summary: Per-thread GPU execution contexts, with streams, scratch and pooled memory
  description: All rights reserved. No licence is granted. Not for redistribution.
  license: LicenseRef-Proprietary
