#!/usr/bin/env bash
# Runs oxgemm's tests and benchmarks on a machine that has a GPU and needs no Rust.
set -euo pipefail
here=$(dirname "$0")
task=${1:-help}
shift || true
find "$here" -maxdepth 1 -name '*.gz' -exec gzip --decompress --force {} +

case "$task" in
test) exec "$here/suite" --include-ignored "$@" ;;
sanitize)
    export PROPTEST_CASES=${PROPTEST_CASES:-3}
    exec compute-sanitizer --tool "${1:-memcheck}" --error-exitcode 1 "$here/suite" --ignored variants::
    ;;
compare | overhead | hosted | quickstart) exec "$here/$task" "$@" ;;
tune) exec "$here/oxgemm-tune" "$@" ;;
criterion) exec "$here/devices" --bench "$@" ;;
*)
    cat <<'USAGE'
usage: run test [FILTER]      the whole suite, on the CPU and the GPU
       run sanitize [TOOL]    a short run of every kernel under compute-sanitizer (memcheck)
       run compare [CLASS..]  speed or errors beside cuBLAS; see --help
       run overhead           the host's time for a call, and the time to a first result
       run hosted             products in host memory, and the choices of Auto
       run tune ARGUMENTS     the tuner; see --help
       run criterion [FILTER] the GPU against the CPU
       run quickstart         the example
USAGE
    [ "$task" = help ]
    ;;
esac
