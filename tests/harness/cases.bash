# Sourced by a script of shell cases, which defines functions named test_* and ends with run_cases.
# Each case runs under `set -e` in a folder of its own, which is also its HOME. tests/run provides
# FERRY_BUILD and FERRY_SOURCE, and puts the tools and the test programs on the PATH.

fail() {
    echo "$*" >&2
    exit 1
}

skip() {
    echo "$*" >"$case_folder/.skipped"
    exit 0
}

# expect STATUS COMMAND...: leaves the command's output in the files out and err.
expect() {
    local wanted=$1 status=0
    shift
    timeout --kill-after=5 "${CASE_TIMEOUT:-60}" "$@" >out 2>err || status=$?
    [[ $status == "$wanted" ]] || fail "$* ended with status $status, not $wanted:" "$(cat out err)"
}

contains() { grep -qF -- "$2" "$1" || fail "$1 lacks '$2':" "$(cat "$1")"; }
lacks() { ! grep -qF -- "$2" "$1" || fail "$1 has '$2':" "$(cat "$1")"; }
is_empty() { [[ ! -s $1 ]] || fail "$1 is not empty:" "$(cat "$1")"; }
equal() { [[ $1 == "$2" ]] || fail "'$1' is not '$2'"; }

# eventually COMMAND...: for what another process is about to do.
eventually() {
    local attempt
    for ((attempt = 0; attempt < 2000; ++attempt)); do
        "$@" && return
        sleep 0.01
    done
    fail "never came true: $*"
}

# Runs the cases whose names hold $1, or all.
run_cases() {
    local name status failures=0
    for name in $(compgen -A function test_ | grep -F -- "${1:-test_}"); do
        case_folder=$(mktemp -d)
        (
            set -e
            cd "$case_folder"
            HOME=$case_folder "$name"
        )
        status=$?
        name=${name#test_}
        if ((status != 0)); then
            echo "FAIL ${name//_/ }"
            failures=1
        elif [[ -e $case_folder/.skipped ]]; then
            echo "SKIP ${name//_/ }: $(cat "$case_folder/.skipped")"
        else
            echo "PASS ${name//_/ }"
        fi
        chmod -R u+rwx "$case_folder"
        rm -rf "$case_folder"
    done
    return $failures
}
