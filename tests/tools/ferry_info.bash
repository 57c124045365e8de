#!/bin/bash
# shellcheck source=tests/harness/cases.bash
source "$FERRY_SOURCE/tests/harness/cases.bash"

has_line() { grep -qxF -- "$2" "$1" || fail "$1 lacks the line '$2':" "$(cat "$1")"; }
json() { python3 -c "import json; j = json.load(open('out')); print($1)"; }

# Puts odd plugins, by name, on the search path.
install_plugins() {
    mkdir -p .ferry/components
    for name; do cp "$FERRY_BUILD/tests/plugins/.libs/odd_plugins.so" ".ferry/components/mca_$name.so"; done
}

test_the_summary_lists_components_as_ompi_info_does() {
    expect 0 ferry_info
    has_line out "                 MCA btl: self (MCA v2.0.0, API v2.0.0, Component v0.1.0)"
    contains out "MCA btl: smcuda"
    is_empty err
    expect 0 ferry_info --parsable
    has_line out 'mca:btl:self:version:"component:0.1.0"'
}

test_help_version_and_wrong_usage() {
    expect 0 ferry_info --help
    contains out --capabilities
    expect 0 ferry_info --version
    contains out "ferry v"
    for wrong in --nonsense "--level 10" "--param btl" "--mca btl" "--path nowhere" "--type colour" "--json --parsable"; do
        # shellcheck disable=SC2086
        expect 2 ferry_info $wrong
        is_empty out
        contains err "ferry_info --help"
    done
    expect 1 ferry_info --param pml all
    contains err "no framework 'pml'"
    expect 1 ferry_info --param btl tcp
    contains err "no component 'tcp'"
}

test_parameters_are_shown_by_level_and_type() {
    expect 0 ferry_info --param btl self
    lacks out btl_self_eager_limit
    expect 0 ferry_info --param btl self --level 4 --mca btl_self_eager_limit 1.5M
    has_line out '            MCA btl self: parameter "btl_self_eager_limit" (current value: "1572864", data source: command line, level: 4 tuner/basic, type: size_t)'
    lacks out btl_self_flags
    lacks out btl_smcuda
    expect 0 ferry_info --type bool --level 9 --parsable
    contains out "btl_base_stats:type:bool"
    lacks out size_t
}

test_parsable_fields_come_in_the_order_of_ompi_info() {
    expect 0 ferry_info --all --parsable
    equal "$(grep -F :param:btl_self_flags: out | cut -d: -f6 | uniq | xargs)" "value source status level help enumerator deprecated type disabled"
    has_line out "mca:btl:self:param:btl_self_flags:enumerator:value:8388608:rdma-remote-completion"
    has_line out 'mca:mca:base:param:mca_base_component_path:value:"SYSTEM_DEFAULT:USER_DEFAULT"'
    contains out path:pkglibdir:
    contains out build:cxx:
}

test_a_value_shows_its_source_and_what_it_overrode() {
    mkdir .ferry
    printf '# mine\nbtl_base_credits = 5\n' >.ferry/mca-params.conf
    echo 'btl_base_credits = "6"  # tuned' >tune.conf
    expect 0 ferry_info --all --parsable
    has_line out "mca:btl:base:param:btl_base_credits:source:file ($HOME/.ferry/mca-params.conf:2)"
    FERRY_MCA_btl_base_credits=7 expect 0 ferry_info --all --json --tune tune.conf --mca btl_base_credits 8
    equal "$(json "[(p['value'], p['source'], [o['value'] for o in p['overrides']]) for p in j['parameters'] if p['name'] == 'btl_base_credits']")" \
        "[(8, 'command line', ['7', '6', '5'])]"
}

test_bad_settings_are_clear_errors() {
    FERRY_MCA_btl_self_eager_limit=abc expect 1 ferry_info
    contains err "invalid value 'abc' for parameter btl_self_eager_limit (source: environment). Valid values: a number of bytes"
    expect 1 ferry_info --tune missing.conf
    contains err "cannot read parameter file missing.conf"
    expect 1 ferry_info --mca btl self,tcp
    contains err "names 'tcp'"
    expect 0 ferry_info --mca btl_base_verbose info
    contains err "btl self: loaded from"
}

test_a_misspelt_name_warns_once_in_a_whole_job() {
    expect 0 ferry_run -n 3 --mca btl_smcuda_eagre_limit 1k ferry_info --routes
    equal "$(grep -c "unknown parameter btl_smcuda_eagre_limit .* the nearest is btl_smcuda_eager_limit" err)" 1
    expect 1 ferry_info --mca mca_base_strict on --mca btl_smcuda_eagre_limit 1k
    expect 0 ferry_info --mca btl self --mca btl_smcuda_eager_limit 1k
    is_empty err
}

test_capabilities_show_native_and_effective() {
    expect 0 ferry_info --capabilities --parsable --mca btl_smcuda_flags send --mca btl_self_flags get
    has_line out "capability:smcuda:send:native"
    has_line out "capability:smcuda:put:emulated"
    has_line out "capability:smcuda:remote-completion:by construction"
    has_line out "capability:smcuda:native-flags:send"
    has_line out "capability:smcuda:atomic-flags:none"
    has_line out "capability:smcuda:effective-flags:send,put,get,atomics,fetching-atomics,rdma-remote-completion"
    contains out "capability:self:unavailable:it needs send or put"
    expect 0 ferry_info --capabilities --json --mca btl smcuda --mca btl_smcuda_flags put,get,inplace
    contains err "can only remove flags: smcuda has no inplace"
    equal "$(json "j['capabilities'][0]['operations']['send'], j['capabilities'][0]['remote_completion']")" "emulated on request, by a flush"
    equal "$(json "'rdma-remote-completion' in j['capabilities'][0]['effective_flags']")" False
}

test_the_dump_says_that_ugni_is_an_emulation() {
    expect 0 ferry_info --capabilities
    contains out "ugni (emulated): An emulation of Cray uGNI"
}

test_routes_say_why_the_others_lost() {
    expect 0 ferry_run -n 2 ferry_info --routes
    contains out "rank 1 to rank 0: smcuda"
    contains out "self: it reaches only this process's own context"
    expect 1 ferry_run -n 2 --mca btl self ferry_info --routes --json
    equal "$(json "[r['component'] for r in j['routes']]")" "['self', None, None, 'self']"
    contains out "smcuda: excluded by btl = self (source: command line)"
}

test_routes_show_the_protocols_by_size() {
    local route=route:0:1:tagged
    expect 0 ferry_run -n 2 --mca btl_smcuda_eager_limit 1k ferry_info --routes --parsable
    has_line out "$route:eager up to 1024 bytes; streamed below 65536; then rendezvous-read; but eager up to 262144 if the connection has room; a read of malloc's memory is streamed instead while that measures faster"
    expect 0 ferry_run -n 2 --mca btl_smcuda_flags send,put ferry_info --routes --json
    equal "$(json "j['routes'][1]['tagged'].split('; ')[2]")" "then rendezvous-write"
    expect 0 ferry_run -n 2 --mca btl_base_protocol streamed ferry_info --routes
    contains out "tagged: streamed wherever it can apply"
}

test_the_doctor_names_remedies() {
    expect 0 ferry_info --doctor
    contains out "shared memory: ok"
    install_plugins btl_future
    expect 1 bash -c 'ulimit -n 100; ferry_info --doctor --json'
    equal "$(json "[f['grade'] for f in j['doctor'] if f['subject'] in ('plugins', 'descriptors') and f['remedy']]")" "['problem', 'warning']"
}

test_a_broken_plugin_is_skipped_with_its_reason_unless_named() {
    install_plugins btl_future btl_boastful btl_nameless
    echo "not a library, though long enough to be taken for the header of one" >.ferry/components/mca_btl_text.so
    head -c 5000 .ferry/components/mca_btl_future.so >.ferry/components/mca_btl_half.so
    local name reason
    while read -r name reason; do
        expect 0 ferry_info
        contains err "skipping $HOME/.ferry/components/mca_btl_$name.so: $reason"
        contains out "MCA btl: self"
        expect 1 ferry_info --mca btl "self,$name"
        contains err "mca_btl_$name.so cannot be used: $reason"
    done <<'LIST'
future it was built for plugin ABI 7.3, but this ferry has 2.0
boastful it claims the flag get but lacks the function get
nameless it does not export mca_btl_nameless_component
text invalid ELF header
half the file is truncated
LIST
}

test_an_excluded_plugin_is_never_opened() {
    install_plugins btl_fatal
    expect 0 ferry_info --capabilities --mca btl ^fatal
    contains out "unavailable: excluded by btl = ^fatal"
    expect 0 ferry_perf am_lat --size 8 --iterations 1 --mca btl self
}

test_a_component_without_a_device_shows_its_parameters_and_its_reason() {
    install_plugins btl_nodevice
    mv .ferry/components elsewhere
    export FERRY_MCA_mca_base_component_path=$PWD/elsewhere:SYSTEM_DEFAULT
    expect 0 ferry_info --param btl nodevice --level 9 --capabilities --parsable --mca btl_nodevice_rails 2
    has_line out "mca:btl:nodevice:param:btl_nodevice_lanes:value:2"
    has_line out "mca:btl:nodevice:param:btl_nodevice_flags:value:send"
    has_line out "capability:nodevice:unavailable:no card is plugged in"
    contains err "deprecated; use btl_nodevice_lanes"
    expect 0 ferry_run -n 2 ferry_info --routes
    contains out "nodevice: not opened, because the whole job is on this node"
    expect 1 ferry_info --routes --mca btl self,nodevice
    contains err "asks for nodevice, but it cannot be used: no card is plugged in"
}

test_a_component_reaches_the_accelerator_through_the_host() {
    install_plugins btl_curious accelerator_pretend
    expect 0 ferry_info --capabilities --all --mca accelerator pretend
    contains out "MCA accelerator: pretend"
    contains out "the accelerator says device"
    expect 0 ferry_info --capabilities --mca accelerator ^pretend,cuda
    contains out "there is no accelerator"
}

run_cases "$@"
