#!/bin/bash
# ferry as its users get it: installed, and then moved.
# shellcheck source=tests/harness/cases.bash
source "$FERRY_SOURCE/tests/harness/cases.bash"

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
prefix=$stage/moved
MAKEFLAGS='' make -s -C "$FERRY_BUILD" install DESTDIR="$stage/staged" >"$stage/log" 2>&1 || fail "$(cat "$stage/log")"
mv "$(dirname "$(find "$stage/staged" -type d -name bin)")" "$prefix"
export PATH=$prefix/bin:$PATH PKG_CONFIG_PATH=$prefix/lib/pkgconfig
examples=$FERRY_SOURCE/contrib/examples
strict=(-Wall -Wextra -Wpedantic -Wconversion -Werror)
read -ra flags <<<"$(pkg-config --cflags --libs ferry)"

test_the_moved_tools_find_their_own_library_plugins_and_files() {
    mkdir -p "$prefix/etc"
    echo "btl_base_credits = 9" >"$prefix/etc/ferry-mca-params-override.conf"
    expect 0 ferry_info --all --parsable --mca btl_base_credits 3
    rm -r "${prefix:?}/etc"
    contains out "path:pkglibdir:$prefix/lib/ferry"
    contains out "btl_base_credits:value:9"
    contains err "this site fixes it at '9'"
    expect 0 ferry_run -n 2 --mca btl_base_verbose on ferry_perf am_lat --size 8 --iterations 10 --verify
    contains err "loaded from $prefix/lib/ferry/mca_btl_smcuda.so"
}

test_the_examples_build_through_pkg_config() {
    expect 0 cc -std=c99 "${strict[@]}" "$examples/greeting.c" "${flags[@]}" -o greeting
    expect 0 ferry_run -n 3 ./greeting
    contains out "rank 2 is followed by rank 0"
    expect 0 c++ -std=c++20 "${strict[@]}" "$examples/tickets.cpp" "${flags[@]}" -o tickets
    expect 0 ferry_run -n 3 ./tickets
    equal "$(cut -d' ' -f5 out | sort | xargs)" "0 1 2"
    expect 0 c++ -std=c++20 "${strict[@]}" "$examples/remote_call.cpp" "${flags[@]}" -o remote_call
    expect 0 ferry_run -n 3 ./remote_call
    contains out "rank 2 got heat back: 8 4 2"
}

test_the_hash_table_takes_each_key_once_on_any_component() {
    local btl
    expect 0 c++ -std=c++20 "${strict[@]}" "$examples/hash_table.cpp" "${flags[@]}" -o hash_table
    for btl in self,smcuda ugni; do
        expect 0 ferry_run -n 3 --mca btl $btl --mca btl_ugni_seed 1 ./hash_table
        equal "$(awk '{ won += $4; print $NF } END { print won }' out | uniq | xargs)" "41791750 500"
    done
}

test_an_embedding_brings_its_own_bootstrap() {
    expect 0 c++ -std=c++20 "${strict[@]}" "$examples/own_bootstrap.cpp" "${flags[@]}" -o own_bootstrap
    expect 0 ./own_bootstrap
    equal "$(sort out | tr -cd 0-9)" 021021
}

test_a_complete_component_from_outside_passes_the_conformance_suite() {
    expect 0 c++ -std=c++20 "${strict[@]}" -shared -fPIC -I"$prefix/include" "$examples/mca_btl_socket.cpp" -o mca_btl_socket.so
    CASE_TIMEOUT=300 expect 0 "$FERRY_SOURCE/tests/run" "$FERRY_BUILD" --plugin mca_btl_socket.so
    equal "$(grep -c '^ok  *conformance: socket' out)" 3
}

test_open_mpi_finds_the_moved_component() {
    [[ -f $FERRY_BUILD/lib/ferry/openmpi/mca_btl_ferry.la ]] || skip "ferry was built without Open MPI's headers"
    ldd "$prefix/lib/ferry/openmpi/mca_btl_ferry.so" >libraries
    contains libraries "$prefix/lib/ferry/openmpi/../../libferry.so"
    eval "$(ferry_info --env openmpi4)"
    expect 0 ompi_info
    contains out 'MCA btl: ferry'
    contains out 'MCA pml: ferry'
}

test_libfabric_finds_the_provider_under_any_name_and_beside_others() {
    local odd="$PWD/it's \$HOME"
    [[ -f $FERRY_BUILD/lib/libfabric/libferry-fi.la ]] || skip "ferry was built without libfabric's headers"
    cp -a "$prefix" "$odd"
    export FI_PROVIDER_PATH=/others
    eval "$("$odd/bin/ferry_info" --env libfabric)"
    eval "$("$odd/bin/ferry_info" --env mpich)"
    equal "$FI_PROVIDER_PATH" "$odd/lib/libfabric:/others"
    expect 0 fi_info
    contains out 'provider: ferry'
    equal "$(nm -D --defined-only "$odd/lib/libfabric/libferry-fi.so" | cut -d' ' -f3)" fi_prov_ini
    rm -r "$odd/lib/libfabric"
    expect 1 "$odd/bin/ferry_info" --env openmpi5
    contains err 'install libfabric-dev'
    is_empty out
}

test_an_ineligible_type_does_not_compile_and_is_told_why() {
    printf '#include <ferry/ferry.hpp>\nferry::rma_object<std::string> text;\n' >ineligible.cpp
    expect 1 c++ -std=c++20 -fsyntax-only -I"$prefix/include" ineligible.cpp
    contains err "is not RMA-eligible"
    equal "$(grep -c 'error:' err)" 1
}

test_a_cmake_project_finds_it() {
    expect 0 cmake -S "$examples" -B built -DCMAKE_PREFIX_PATH="$prefix"
    MAKEFLAGS='' expect 0 cmake --build built --target greeting
    expect 0 built/greeting
    contains out "rank 0 is followed by rank 0"
}

test_testing_a_flag_against_the_wrong_set_does_not_compile() {
    compile() {
        printf '#include <ferry/kit/btl.hpp>\nbool f(ferry_btl_capabilities c) { return ferry::kit::flags_of(c).has(%s); }\n' "$2" >flag.cpp
        expect "$1" c++ -std=c++20 -fsyntax-only -I"$prefix/include" flag.cpp
    }
    compile 0 FERRY_BTL_ATOMICS
    compile 1 FERRY_BTL_ATOMIC_CSWAP
}

test_the_library_exports_its_c_api_and_nothing_else() {
    nm -D --defined-only "$prefix/lib/libferry.so" | awk '$2 != "A" { sub(/@.*/, "", $3); print $3 }' | sort >exported
    tr '\n' ' ' <"$prefix/include/ferry/ferry.h" | grep -oP 'FERRY_EXPORT[^(]*?\K\w+(?=\()' | sort >declared
    diff declared exported
    ldd "$prefix/lib/libferry.so" >libraries
    ! grep -E 'fabric|verbs|cuda|pmix' libraries || fail "the core links a library that is optional"
    equal "$(nm -D --defined-only "$prefix/lib/ferry/mca_btl_smcuda.so" | cut -d' ' -f3)" mca_btl_smcuda_component
}

test_the_manual_has_every_function_and_parameter() {
    local name
    expect 0 python3 -B "$FERRY_SOURCE/man/generator/generate.py" --check
    for name in $(nm -D --defined-only "$prefix/lib/libferry.so" | grep -oP ' T \K\w+') ferry::Worker; do
        grep -qE "[ *]$name\(|^class ${name#*::}" "$(MANPATH='' man -w "$name")" || fail "no page declares $name"
    done
    cat "$prefix"/share/man/man[17]/f* >manual
    # Those that every component has are described once.
    for name in $(ferry_info --all --parsable | grep -oP ':param:\K\w+(?=:value)'); do
        grep -qwE "$name|btl_<c>_${name#btl_*_}" manual || fail "the manual lacks $name"
    done
}

test_each_message_in_the_troubleshooting_page_is_one_that_ferry_gives() {
    local message
    find "$FERRY_SOURCE"/{framework,components} -name '*.?pp' -exec cat {} + | tr '\n' ' ' | sed 's/" *"//g' >source
    sed -n '/^.TP/{n;s/^.B //;s/\\//g;p}' "$prefix/share/man/man7/ferry_troubleshooting.7" >messages
    [[ -s messages ]]
    while read -r message; do
        grep -qF -- "$message" source || fail "ferry never says '$message'"
    done <messages
}

test_the_examples_in_the_manual_compile() {
    sed -n '/^\.\\" C++/,/^\.fi/{s/^\.nf/{/;s/^\.fi/}/;/^\./d;s/\\-/-/g;p}' "$prefix"/share/man/man?/ferry* >blocks
    equal "$(grep -c '^{$' blocks)" "$(cat "$prefix"/share/man/man?/ferry* | grep -c '^\.\\" C++')"
    # A type with a member template cannot be local.
    {
        grep '^#include' blocks
        sed -n '/^struct/,/^};/p' blocks
        echo 'std::size_t encode_into(std::span<std::byte>);'
        echo 'void f(ferry::Worker& worker, ferry::Rank rank, ferry::HandlerId id, ferry::Remote<> remote, ferry::Remote<int> counter,'
        echo '       ferry::Bytes bytes, ferry::Bytes values, std::span<int> buffer, int value, unsigned serial, bool done, Field field) {'
        sed '/^#include/d;/^struct/,/^};/d' blocks
        echo '}'
    } >manual.cpp
    expect 0 c++ -std=c++20 -fsyntax-only -I"$prefix/include" manual.cpp
}

test_the_tutorial_runs_as_it_is_printed() {
    export FERRY_MCA_btl=self,smcuda,ugni # the server stays off the network
    sed 's/\\-/-/g; s/^\\&\.\.\. //; s/\\e/\\/g' "$prefix/share/man/man7/ferry_tutorial.7" | awk '
        /^\.\\" (file|commands)/ { into = $2 == "file" ? $3 : "commands" }
        /^\.EE/ { into = "" }
        /^\./ || !into { next }
        into != "commands" { print >into; next }
        { print >(sub(/^\$ /, "") || /^ / ? "steps" : "expected") }'
    # The planted hang ends by its time-out.
    sed -i '/--timeout/s/^/! /' steps
    CASE_TIMEOUT=200 expect 0 bash -e -o pipefail steps
    equal "$(wc -l <expected)" 8
    equal "$(grep -oFf expected out | sort)" "$(sort expected)"
    contains err 'rank 1 -> anyone: waits for a message with tag 0x6'
    contains err 'holds an unexpected message with tag 0x5'
}

test_the_program_in_the_readme_runs() {
    sed -n '/^    #include/,/^    }$/p' "$FERRY_SOURCE/README" >tickets.cpp
    expect 0 c++ -std=c++20 "${strict[@]}" tickets.cpp "${flags[@]}"
    expect 0 ferry_run -n 4 ./a.out
    equal "$(grep -o '[0-9]*$' out | sort | xargs)" "0 1 2 3"
}

test_bash_completes_options_parameters_and_their_values() {
    # offers WORD...: for the last of them
    offers() {
        # shellcheck source=/dev/null
        source "$prefix/share/bash-completion/completions/$1"
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        "$(complete -p "$1" | grep -oP -- '-F \K\w+')"
        echo "${COMPREPLY[*]}"
    }
    equal "$(offers ferry_info --cap)" --capabilities
    equal "$(offers ferry_info --param btl sm)" smcuda
    equal "$(offers ferry_run -n 2 --mca btl_base_cr)" btl_base_credits
    equal "$(offers ferry_run --mca btl_base_protocol rend)" 'rendezvous-read rendezvous-write'
    equal "$(offers ferry_run --mca btl self,sm)" self,smcuda
    equal "$(offers ferry_run --mca btl_self_flags ^fe)" ^fetching-atomics
    equal "$(offers ferry_run -n 2 ferry_pe)" ferry_perf
    equal "$(offers ferry_run -n 2 --keep-going ferry_perf put_)" 'put_lat put_bw'
    equal "$(offers ferry_perf get_bw --memory f)" ferry
}

run_cases "$@"
