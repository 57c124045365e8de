#!/bin/bash
# The launcher: its command line, its processes and its all-gather.
# shellcheck disable=SC2016  # the ranks expand what is in single quotes
# shellcheck source=tests/harness/cases.bash
source "$FERRY_SOURCE/tests/harness/cases.bash"

sorted() { sort "$1" | paste -sd ' '; }
lines() { wc -l <"$1"; }
has_lines() { [[ -e $1 && $(lines "$1") == "$2" ]]; }

# A zombie counts as gone, since a container's init may never reap it.
is_gone() { ! grep -qs '^State:.[^Z]' "/proc/$1/status"; }
all_gone() {
    local process
    while read -r process; do
        is_gone "$process" || return 1
    done <processes
}

# by_rank STEPS...: makes ./rank, in which rank i takes the i-th steps of launched_rank.
by_rank() {
    printf '%s\n' "$@" >steps
    printf '%s\n' '#!/bin/sh' 'exec launched_rank $(sed -n "$((FERRY_RANK + 1))p" steps)' >rank
    chmod +x rank
}

# Makes ./family, which lists in `processes` itself, a child, and an orphan in a session of its own.
make_family() {
    cat >family <<'EOF'
#!/bin/sh
echo $PPID >supervisor.$FERRY_RANK
(setsid sh -c 'echo $$ >>processes; exec sleep 100' &)
sleep 100 &
printf '%s\n' $! $$ >>processes
wait
EOF
    chmod +x family
}

# start ARGUMENT...: runs the launcher in the background, with no signal ignored.
start() {
    env --default-signal ferry_run --timeout 60 "$@" >out 2>err &
    launcher=$!
}

ends_with() {
    local status=0
    eventually is_gone "$launcher" 2>/dev/null
    wait "$launcher" 2>/dev/null || status=$?
    equal "$status" "$1"
}

# ---- The command line ----

test_help_and_version() {
    expect 0 ferry_run --version
    equal "$(cat out)" "ferry v$(sed -n 's/.*FERRY_VERSION "\(.*\)"/\1/p' "$FERRY_BUILD/configured.h")"
    expect 0 ferry_run --help
    is_empty err
    local option
    for option in mca tune bind-to timeout keep-going; do
        contains out "--$option"
        contains "$FERRY_SOURCE/man/ferry_run.1" "\\-\\-${option//-/\\-}"
    done
}

refused() {
    local complaint=$1
    shift
    expect 2 ferry_run "$@"
    contains err "$complaint"
    is_empty out
}

test_wrong_usage_gives_status_2() {
    refused '-n is required' echo
    refused 'PROGRAM is required' -n 2
    refused 'unknown option --nope' -n 2 --nope echo
    refused 'neither core nor none' -n 2 --bind-to socket echo
    refused "'btl=self' is not a name" -n 2 --mca btl=self echo hello
    refused '--mca' -n 2 --mca btl
    local value
    for value in 0 -1 two 1.5 65537 99999999999; do
        refused "ferry_run: -n: '$value' is not a whole number" -n "$value" echo
    done
    for value in 0 -1 nan inf 5s; do
        refused "'$value' is not a number" -n 1 --timeout "$value" echo
    done
}

test_arguments_reach_the_program_untouched() {
    expect 0 ferry_run -n 1 printf '<%s>' -n 3 --help '' 'a b' -- '[x,y]' %% ++ --mca
    equal "$(cat out)" '<-n><3><--help><><a b><--><[x,y]><%%><++><--mca>'
    expect 0 ferry_run -n 1 -- printf '<%s>' -- -n
    equal "$(cat out)" '<--><-n>'
}

test_mca_values_are_handed_on_untouched() {
    expect 0 ferry_run -n 1 --mca a -1 --mca b '' --mca c '[x,y]' --mca d '^x y' --mca e 1 --mca e 2 --mca f %% env
    grep ^FERRY_RUN_MCA_ out | cut -d_ -f4 >settings
    equal "$(sorted settings)" 'a=-1 b= c=[x,y] d=^x y e=2 f=%%'
    is_empty err
}

test_mca_and_tune_keep_their_strength_and_source() {
    local name=mca_base_component_path
    echo "$name = first" >first.conf
    printf '\n%s = second\n' $name >second.conf
    expect 0 ferry_run -n 1 --tune first.conf --tune second.conf env -C / launched_rank parameter $name
    equal "$(cat out)" "second from file ($(pwd -P)/second.conf:2)"
    export FERRY_MCA_$name=exported
    expect 0 ferry_run -n 1 --tune first.conf launched_rank parameter $name
    equal "$(cat out)" 'exported from environment'
    expect 0 ferry_run -n 1 --mca $name given launched_rank parameter $name
    equal "$(cat out)" 'given from command line'
}

test_a_bad_tune_file_is_refused_before_any_rank_starts() {
    printf 'a = 1\nnonsense\n' >bad.conf
    mkfifo pipe
    local case
    for case in 'bad.conf:2: expected' 'absent: No such file' '.: Is a directory' 'pipe is a pipe'; do
        expect 1 ferry_run -n 2 --tune "${case%%[: ]*}" echo started
        contains err "$case"
        has_lines err 1
        is_empty out
    done
}

test_warnings_are_left_to_the_ranks() {
    echo '-x PATH' >warns.conf
    expect 0 ferry_run -n 1 --tune warns.conf launched_rank parameter mca_base_strict
    contains err "'-x PATH' is ignored"
    has_lines err 1
}

test_an_inner_launcher_forgets_the_outer() {
    touch outer.conf
    expect 0 ferry_run -n 1 --mca outer 1 --tune outer.conf ferry_run -n 2 env launched_rank open 1 texts x
    equal "$(sorted out)" '<x><x> <x><x>'
    expect 0 ferry_run -n 1 --mca outer 1 --tune outer.conf ferry_run -n 1 env
    lacks out FERRY_RUN_MCA_
    lacks out FERRY_RUN_TUNE_
}

# ---- What a rank starts with ----

test_ranks_know_their_place() {
    expect 0 ferry_run -n 3 sh -c 'echo $FERRY_RANK/$FERRY_SIZE'
    equal "$(sorted out)" '0/3 1/3 2/3'
    is_empty err
}

test_only_rank_0_reads_the_input() {
    echo hello | expect 0 ferry_run -n 3 sh -c '
        while [ $FERRY_RANK = 0 ] && ! [ -e done.1 -a -e done.2 ]; do sleep 0.01; done
        echo "$FERRY_RANK:$(cat)"; touch done.$FERRY_RANK'
    equal "$(sorted out)" '0:hello 1: 2:'
}

test_closed_standard_descriptors_do_no_harm() {
    expect 0 sh -c 'exec ferry_run -n 3 launched_rank open 1 gather 8 <&- >&- 2>&-'
}

test_ranks_inherit_nothing_of_the_launchers_own() {
    ulimit -Sn 500
    local look='ls /proc/self/fd; ulimit -n; cut -d" " -f5 /proc/self/stat'
    expect 0 sh -c 'sh -c "$0" >direct; ferry_run -n 1 sh -c "$0"' "$look"
    equal "$(cat out)" "$(cat direct)"
    expect 0 sh -c '"$@" >direct; ferry_run -n 1 "$@"' sh grep -E '^Sig(Blk|Ign)' /proc/self/status
    equal "$(cat out)" "$(cat direct)"
    expect 0 env -i "$FERRY_BUILD/bin/ferry_run" -n 1 /usr/bin/env
    equal "$(cut -d= -f1 out | sorted -)" 'FERRY_RANK FERRY_RUN_LOCAL_SIZE FERRY_RUN_SOCKET FERRY_RUN_TOKEN FERRY_SIZE'
}

test_binding() {
    local look=(grep Cpus_allowed_list /proc/self/status) cores
    expect 1 ferry_run -n 65536 --bind-to core echo started
    contains err '--bind-to core needs 65536 cores'
    is_empty out
    cores=$(sed 's/.* are on \([0-9]*\) cores;.*/\1/' err)

    expect 0 ferry_run -n "$cores" "${look[@]}"
    equal "$(sort -u out | wc -l)" "$cores"
    mv out by-default
    expect 0 ferry_run -n "$cores" --bind-to core "${look[@]}"
    equal "$(sorted out)" "$(sorted by-default)"
    expect 0 ferry_run -n "$cores" --bind-to none "${look[@]}"
    equal "$(sort -u out)" "$("${look[@]}")"
    expect 0 ferry_run -n $((cores + 1)) "${look[@]}"
    equal "$(sort -u out)" "$("${look[@]}")"
}

test_binding_stays_within_the_launchers_processors() {
    local last
    last=$(sed -n 's/^Cpus_allowed_list.*[^0-9]//p' /proc/self/status)
    expect 0 taskset -c "$last" ferry_run -n 1 sed -n 's/^Cpus_allowed_list:.//p' /proc/self/status
    equal "$(cat out)" "$last"
}

# ---- How a job ends ----

test_a_program_that_cannot_run_is_reported_once() {
    expect 1 ferry_run -n 40 ./absent
    equal "$(cat err)" "ferry_run: cannot run './absent': No such file or directory"
    touch only-here
    expect 1 ferry_run -n 2 --keep-going ./only-here
    equal "$(cat err)" "ferry_run: cannot run './only-here': Permission denied"
    chmod +x only-here
    PATH=$FERRY_BUILD/bin:/usr/bin:/bin expect 1 ferry_run -n 2 only-here
    contains err 'write ./only-here'
}

test_a_failing_rank_ends_the_job_with_its_status() {
    make_family
    touch processes
    expect 7 ferry_run -n 3 sh -c '
        [ $FERRY_RANK = 1 ] || exec ./family
        until [ $(wc -l <processes) = 6 ]; do sleep 0.01; done; exit 7'
    equal "$(cat err)" 'ferry_run: rank 1 exited with status 7'
    all_gone
}

test_a_killed_rank_gives_128_and_its_signal() {
    expect 137 ferry_run -n 2 sh -c '[ $FERRY_RANK = 0 ] || kill -KILL $$; exec sleep 100'
    equal "$(cat err)" 'ferry_run: rank 1 was killed by signal 9 (Killed)'
}

test_statuses_survive_a_caller_that_ignores_children() {
    expect 5 env --ignore-signal=CHLD ferry_run -n 2 sh -c 'exit 5'
}

test_keep_going_gives_the_first_failure_at_the_end() {
    by_rank 'open 1 try-gather 8 touch survived exit 4' 'exit 3'
    expect 3 ferry_run -n 2 --keep-going ./rank
    [[ -e survived ]]
    contains err 'ferry_run: rank 1 exited with status 3'
    contains err 'ferry_run: rank 0 exited with status 4'
}

test_a_timeout_ends_the_job() {
    expect 1 ferry_run -n 2 --timeout 0.1 sleep 100
    equal "$(cat err)" 'ferry_run: timed out after 0.1 s, with rank 0 and 1 more still running'
}

test_what_ranks_leave_behind_is_ended() {
    expect 0 ferry_run -n 2 sh -c 'setsid sleep 100 & echo $! >>processes'
    has_lines processes 2
    all_gone
}

test_ending_signals_reach_the_children_of_wrappers() {
    local signal
    echo 'trap "echo $1; exit" $1; echo >>ready; while :; do sleep 0.01; done' >program
    ulimit -c 0
    for signal in HUP TERM QUIT; do
        rm -f ready
        start -n 2 sh -c "sh program $signal; exit 9"
        eventually has_lines ready 2
        kill -"$signal" "$launcher"
        ends_with $((128 + $(kill -l "$signal")))
        equal "$(sorted out)" "$signal $signal"
    done
}

test_an_interrupt_ends_the_job() {
    start -n 2 launched_rank touch ready await nothing
    eventually test -e ready
    kill -INT "$launcher"
    ends_with 130
}

test_user_signals_are_passed_on_and_end_nothing() {
    start -n 2 sh -c 'trap "echo \$FERRY_RANK" USR1 USR2; echo >>ready; until [ -e stop ]; do sleep 0.01; done'
    eventually has_lines ready 2
    kill -USR1 "$launcher"
    eventually has_lines out 2
    kill -USR2 "$launcher"
    eventually has_lines out 4
    touch stop
    ends_with 0
    equal "$(sorted out)" '0 0 1 1'
}

test_ranks_that_ignore_the_request_to_end_are_killed() {
    make_family
    start -n 2 env --ignore-signal=TERM ./family
    eventually has_lines processes 6
    kill -TERM "$launcher"
    ends_with 143
    contains err 'killing rank 0 and 1 more'
    all_gone
}

test_a_hangup_under_nohup_ends_nothing() {
    # The child would die of a hangup, and hears of one only if the job is being ended.
    nohup ferry_run -n 1 --timeout 60 sh -c '
        trap "touch stop" USR1
        env --default-signal launched_rank touch ready await stop &
        wait; wait $!' >out 2>err &
    launcher=$!
    eventually test -e ready
    kill -HUP "$launcher"
    kill -USR1 "$launcher"
    ends_with 0
}

test_an_interrupt_from_the_keyboard_arrives_once() {
    script -qec true /dev/null >/dev/null 2>&1 || skip "script cannot make a terminal"
    # Rank 1 leaves the process group, so only the launcher can tell it; that also shows when it has acted.
    cat >rank <<'EOF'
echo $PPID >supervisor
[ $FERRY_RANK = 0 ] || leave=setsid
exec $leave launched_rank interrupts ready.$FERRY_RANK >heard.$FERRY_RANK
EOF
    {
        eventually test -e ready.0 -a -e ready.1
        printf '\003'
        eventually has_lines heard.1 1
        kill -USR1 "$(cat supervisor)"
    } | SHELL=/bin/sh expect 0 script -qec 'exec env --default-signal ferry_run -n 2 sh rank' /dev/null
    equal "$(cat heard.0) $(cat heard.1)" 'keyboard process'
}

test_nothing_outlives_a_killed_launcher() {
    make_family
    start -n 2 ./family
    eventually has_lines processes 6
    cat supervisor.0 >>processes
    kill -STOP "$(cat supervisor.0)"
    { kill -KILL "$launcher" && ends_with 137; } 2>/dev/null
    eventually all_gone
}

test_nothing_outlives_a_killed_supervisor() {
    make_family
    start -n 2 ./family
    eventually has_lines processes 6
    kill -KILL "$(cat supervisor.0)"
    ends_with 137
    contains err 'supervisor was killed by signal 9'
    all_gone
}

test_ranks_die_when_both_processes_of_the_launcher_are_killed() {
    start -n 2 sh -c 'echo $PPID >supervisor.$FERRY_RANK; echo $$ >>processes; exec sleep 100'
    eventually has_lines processes 2
    { kill -STOP "$launcher" && kill -KILL "$(cat supervisor.0)" "$launcher" && ends_with 137; } 2>/dev/null
    eventually all_gone
}

test_children_from_before_the_launcher_are_spared() {
    expect 0 sh -c 'timeout 60 launched_rank await stop touch spared & exec ferry_run -n 1 true'
    touch stop
    eventually test -e spared
}

# ---- The all-gather ----

test_gathers_of_any_size() {
    local ranks
    for ranks in 1 2 5; do
        expect 0 ferry_run -n $ranks launched_rank open 1 gather 0 gather 1 gather 4097 gather 1000000 gather 0
    done
    by_rank 'open 1 texts a' 'open 1 texts longer'
    expect 0 ferry_run -n 2 ./rank
    equal "$(sorted out)" '<a><longer> <a><longer>'
}

test_256_ranks_within_1024_descriptors() {
    ulimit -n 1024
    expect 0 ferry_run -n 256 launched_rank open 2 gather 64 close 2 cycle 5
}

test_hundreds_of_contexts_one_after_another() {
    ulimit -n 32
    expect 0 ferry_run -n 4 launched_rank cycle 300 cycle-silently 300 cycle 1
}

test_contexts_held_at_once_keep_their_order() {
    expect 0 ferry_run -n 4 launched_rank open 50 gather 16 gather 16
}

test_a_wrapper_may_run_one_program_after_another() {
    expect 0 ferry_run -n 3 sh -c 'launched_rank cycle 2 && launched_rank cycle 1'
}

test_running_out_of_descriptors_names_the_limit() {
    ulimit -Sn 32
    expect 0 ferry_run -n 40 launched_rank open 1 gather 8
    ulimit -n 32
    expect 1 ferry_run -n 40 launched_rank open 1 gather 8
    contains err 'ulimit -n'
}

test_two_jobs_do_not_meet() {
    start -n 2 launched_rank open 1 touch ready await stop texts first
    eventually test -e ready
    equal "$(ferry_run -n 2 --timeout 60 launched_rank open 1 texts second | sort -u)" '<second><second>'
    touch stop
    ends_with 0
    equal "$(sort -u out)" '<first><first>'
}

test_unequal_sizes_fail_one_round() {
    by_rank 'open 1 try-gather 8 gather 4' 'open 1 try-gather 8 gather 4' 'open 1 try-gather 9 gather 4'
    expect 0 ferry_run -n 3 ./rank
    has_lines err 3
    equal "$(sort -u err)" 'invalid argument: an all-gather needs one size, but rank 0 gave 8 bytes and rank 2 gave 9'
}

test_a_rank_that_never_connects_fails_the_round() {
    by_rank 'open 1 gather 8' 'exit 0'
    expect 1 ferry_run -n 2 ./rank
    contains err 'peer failed: a collective cannot finish, because rank 1 exited with status 0'
}

test_a_closed_context_fails_its_rounds_and_no_others() {
    by_rank 'open 1 try-gather 8 touch told close 1 open 1 texts a' 'open 1 close 1 open 1 texts b' \
        'open 1 await told try-gather 8 close 1 open 1 texts c'
    expect 0 ferry_run -n 3 ./rank
    has_lines err 2
    equal "$(sort -u err)" 'peer failed: a collective cannot finish, because rank 1 has closed its context'
    equal "$(sort -u out)" '<a><b><c>'
}

test_a_failure_is_blamed_on_its_cause_and_not_on_those_who_waited() {
    by_rank 'open 1 gather 8 gather 8' 'open 1 gather 8 close 1 exit 7' 'open 1 gather 8 gather 8'
    for _ in {1..30}; do
        expect 7 ferry_run -n 3 ./rank
        equal "$(cat err)" 'ferry_run: rank 1 exited with status 7'
    done
}

test_malformed_greetings_are_turned_away_and_disturb_nobody() {
    expect 0 ferry_run -n 2 launched_rank misbehave half misbehave token misbehave version misbehave rank cycle 2
    expect 0 ferry_run -n 2 launched_rank misbehave size cycle 2
}

test_a_rank_with_the_wrong_token_is_told() {
    expect 1 ferry_run -n 1 env FERRY_RUN_TOKEN=1 launched_rank open 1 gather 8
    contains err 'refused this process'
}

test_another_user_is_turned_away() {
    # Only root can be another user; anyone else checks the side of the rule that they can reach.
    expect 0 ferry_run -n 1 launched_rank user "$UID" open 1 gather 8
    if setpriv --reuid=65534 true 2>/dev/null && ((UID == 0)); then
        expect 1 ferry_run -n 1 launched_rank user 65534 open 1 gather 8
        contains err 'refused this process'
    fi
}

test_a_rank_whose_launcher_is_gone_is_told() {
    expect 0 ferry_run -n 1 env
    local variables
    mapfile -t variables < <(grep -E '^FERRY_(RUN_|RANK|SIZE)' out)
    expect 1 env "${variables[@]}" launched_rank open 1
    contains err 'cannot reach ferry_run'
    expect 1 env "${variables[@]}" FERRY_RANK=1 launched_rank open 1
    contains err 'FERRY_RANK is 1, but FERRY_SIZE is 1'
    expect 0 launched_rank open 1 texts alone
    equal "$(cat out)" '<alone>'
}

run_cases "$@"
