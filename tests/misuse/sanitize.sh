#!/usr/bin/env bash
# Runs test programs under compute-sanitizer. Usage: sanitize.sh PROGRAM...
# SANITIZER_JOBS programs run at once, each for at most SANITIZER_TIMEOUT seconds. One is the
# default, for the reason in build-aux/run-test.
set -u
sanitizer=${COMPUTE_SANITIZER:-compute-sanitizer}
export GPUCTX_BACKEND=cuda TEST_TIME_SCALE=${TEST_TIME_SCALE:-5}

# Patterns of PROGRAM:CASE that are left out.
left_out=(
    # These fault on purpose.
    'tests/faults/illegal_access:*'
    'tests/kernels/results:a_kernel_that_faults_*'
    'tests/misuse/debug:an_overrun_*'
    'tests/misuse/debug:freed_memory_is_poisoned*'
    # These compare a child's output or exit, which the tool changes.
    'tests/lifecycle/exit:*'
    'tests/lifecycle/fork:*'
    # Under the tool a child does not inherit an empty CUDA_VISIBLE_DEVICES.
    'tests/lifecycle/devices:an_empty_visible_list_holds_from_the_start'
    # The tool takes address space of its own.
    'tests/memory/ranges:ulimit_leaves_the_program_its_addresses'
    'tests/ordering/graph_group_edges:so_do_groups_under_ulimit'
    # Under the tool, destroying a held stream blocks, and so does a kernel beside a held kernel.
    'tests/backend/streams:a_wait_keeps_the_recording_that_it_saw'
    'tests/lifecycle/thread_end:with_a_stream_that_cannot_be_waited_for'
    'tests/memory/any_stream:a_stream_may_go_right_after_the_free*'
    'tests/memory/any_stream:reuse_waits_for_every_recorded_use*'
    'tests/memory/known_streams:*_may_go_at_once'
    'tests/memory/known_streams:a_retraction_may_come_in_the_middle_of_a_free'
    'tests/memory/known_streams:a_thread_may_exit_with_work_queued'
    'tests/kernels/handover:*'
    'tests/kernels/results:a_late_value_for_a_discarded_token_harms_no_other'
    'tests/kernels/tickets:work_on_an_outgrown_buffer_stays_valid'
)

is_left_out() {
    local pattern
    for pattern in "${left_out[@]}"; do
        # shellcheck disable=SC2053
        [[ $1 == $pattern ]] && return 0
    done
    return 1
}

# Driver calls that fail are not counted: the tests provoke them, and check each status.
run() {
    local program=$1 log=$1.sanitizer.log cases=() name
    if grep -q TEST_TIME_SCALE "$program"; then # it is built on the harness
        while read -r name; do
            is_left_out "$program:$name" || cases+=("$name")
        done < <("$program" --list)
        [ ${#cases[@]} -gt 0 ] || { echo "LEFT OUT: $program"; return; }
    fi
    SECONDS=0
    timeout -k 5 "${SANITIZER_TIMEOUT:-1800}" "$sanitizer" --tool memcheck --target-processes all \
        --report-api-errors no --require-cuda-init no --error-exitcode 9 \
        "$program" "${cases[@]}" >"$log" 2>&1
    local status=$?
    # The tool gives 0 for a program that never reached CUDA, whatever that returned.
    if grep -q '^FAIL' "$log"; then
        status=1
    elif [ $status -eq 0 ] && grep -q '^0 passed, 0 failed' "$log"; then
        status=77
    fi
    case $status in
    0) echo "PASS: $program, $SECONDS s: $(grep ' passed, ' "$log" | tail -n 1)" ;;
    77) echo "SKIP: $program" ;;
    124 | 137) echo "FAIL: $program timed out; see $log" ;;
    *) echo "FAIL: $program; see $log" ;;
    esac
}

command -v "$sanitizer" >/dev/null || { echo "$sanitizer is not on PATH" >&2; exit 1; }
exec 3>&1
summary=$(
    for program; do
        while [ "$(jobs -rp | wc -l)" -ge "${SANITIZER_JOBS:-1}" ]; do wait -n; done
        run "$program" &
    done | tee >(cat >&3)
)
grep -q '^PASS' <<<"$summary" && ! grep -q '^FAIL' <<<"$summary"
