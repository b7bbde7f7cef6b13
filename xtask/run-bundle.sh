#!/usr/bin/env bash
# Runs oxgemm's tests and benchmarks on a machine that has a GPU and needs no Rust.
set -euo pipefail
here=$(dirname "$0")
task=${1:-help}
shift || true
find "$here" -maxdepth 1 -name programs.tar.xz -exec tar --extract --file {} --directory "$here" \; -delete

# Gives each test a process, since the driver compiles one kernel at a time in each. Only failures show their output.
launcher=()
each_test() {
    # shellcheck disable=SC2016
    local one='said=$("$@" 2>&1) && echo "ok ${*: -1} ($SECONDS s)" || { echo "FAILED ${*: -1}: $said"; exit 1; }'
    local names
    names=$("$@" --list | sed -n 's/: test$//p' | tac)
    [ -n "$names" ] || { echo "no test matches ${*: -1}" >&2; exit 1; }
    xargs --max-args 1 --max-procs "$(nproc)" bash -c "$one" test "${launcher[@]}" "$1" --include-ignored --exact <<<"$names"
    echo "all passed"
}

case "$task" in
test) each_test "$here/suite" --include-ignored "$@" ;;
stress) exec "$here/stress" --ignored "$@" ;;
sanitize)
    export PROPTEST_CASES=${PROPTEST_CASES:-3}
    launcher=(compute-sanitizer --tool "${1:-memcheck}" --error-exitcode 1 --require-cuda-init no)
    for filter in ${2:-variants:: emulation:: triangles::}; do each_test "$here/suite" --ignored "$filter"; done
    ;;
examples) for example in quickstart mlp_graph expert_layer with_cudarc; do "$here/$example"; done ;;
linking)
    for program in "$here"/cudarc-*; do "$program"; done
    for mode in global thread_local relaxed; do python3 "$here/capture.py" "$here/liblinking.so" $mode; done
    ;;
compare | figures | overhead | hosted) exec "$here/$task" "$@" ;;
tune) exec "$here/oxgemm-tune" "$@" ;;
criterion) exec "$here/devices" --bench "$@" ;;
*)
    cat <<'USAGE'
usage: run test [FILTER]      the whole suite, on the CPU and the GPU
       run stress [FILTER]    abuse that needs the GPU to itself
       run sanitize [TOOL]    a short run of every kernel under compute-sanitizer (memcheck)
       run compare [CLASS..]  speed or errors beside cuBLAS; see --help
       run figures DIR PART.. the docs' data and plots
       run overhead           the host's time for a call, and the time to a first result
       run hosted             products in host memory, and the choices of Auto
       run tune ARGUMENTS     the tuner; see --help
       run criterion [FILTER] the GPU against the CPU
       run linking            programs with other CUDA code, if .ci/linking built them
       run examples           those that use the GPU
USAGE
    [ "$task" = help ]
    ;;
esac
