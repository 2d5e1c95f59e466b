#!/bin/bash
# The pipeline has no more lines of code than the same one on RMM.
set -eu -o pipefail

lines_of() {
    grep -cvE '^\s*($|/\*|\*|#)' "$top_srcdir/$1"
}

ours=$(lines_of examples/pipeline/pipeline.cuh)
rmm=$(lines_of bench/peers/rmm_pipeline.cuh)
echo "$ours lines with libgpuctx, and $rmm with RMM"
((ours <= rmm))
