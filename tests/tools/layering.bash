#!/bin/bash
# Who may include whom.
# shellcheck source=tests/harness/cases.bash
source "$FERRY_SOURCE/tests/harness/cases.bash"

# A folder of framework/ includes only itself and those before it.
layers=(include support mca bootstrap memory base wireup core device rma am tag collective progress api tools)
# Other folders see these only through the header that has the folder's name.
with_main_header='^framework/(base|wireup|core|device|rma|am|tag|collective|progress)$'
component_headers='^ferry/((accelerator|btl|plugin|types)\.h|(error|flags)\.hpp|kit/[^/]+)$'

# includes FOLDER: prints FILE, the opening < or ", and HEADER for each #include below it.
includes() {
    grep -rE --include='*.[ch]' --include='*.[ch]pp' --include='*.cu' '^\s*#\s*include' "$1" |
        sed -E 's/^([^:]*):[^<"]*([<"])([^>"]*).*/\1 \2 \3/'
}

# locate FILE BRACKET HEADER: sets `found` to the file of this tree that is meant; fails if there is none.
locate() {
    local beside=
    [[ $2 == '<' ]] || beside=${1%/*}/$3
    for found in "$beside" "${folder%/}/$3" "framework/include/$3" "framework/$3" "$3"; do
        if [[ -f $found ]]; then
            [[ $found != *..* ]] || found=$(realpath --relative-to=. "$found")
            return 0
        fi
    done
    return 1
}

# These print what is wrong with the tree in the current folder.
framework_faults() {
    local -A height
    local index folder file bracket header found target
    for index in "${!layers[@]}"; do
        height[framework/${layers[index]}]=$index
    done
    for folder in framework/*/; do
        folder=${folder%/}
        if [[ -z ${height[$folder]:-} ]]; then
            echo "$folder is not a layer"
            continue
        fi
        while read -r file bracket header; do
            locate "$file" "$bracket" "$header" || continue
            target=${found#*/}
            target=${found%%/*}/${target%%/*}
            if ((${height[$target]:-${#layers[@]}} > ${height[$folder]})); then
                echo "$file includes $header"
            elif [[ $target != "$folder" && $target =~ $with_main_header && $found != "$target/${target#*/}.hpp" ]]; then
                echo "$file includes $header, and not that folder's main header"
            fi
        done < <(includes "$folder")
    done
}

# plugin_faults PATTERN FOLDER/...: each may include its own files, and the installed headers that match.
plugin_faults() {
    local folder file bracket header found
    for folder in "${@:2}"; do
        while read -r file bracket header; do
            if locate "$file" "$bracket" "$header"; then
                [[ $found == "$folder"* || ($bracket == '<' && $header =~ $1) ]] && continue
            elif [[ $bracket == '<' ]]; then
                continue
            fi
            echo "$file includes $header"
        done < <(includes "${folder%/}")
    done
}

test_a_folder_of_the_framework_includes_only_earlier_ones() {
    [[ -n $(includes "$FERRY_SOURCE/framework") ]]
    (cd "$FERRY_SOURCE" && framework_faults) >faults
    is_empty faults
}

test_a_component_includes_only_the_component_headers_and_its_own() {
    (cd "$FERRY_SOURCE" && plugin_faults "$component_headers" components/*/ framework/include/ferry/kit/) >faults
    is_empty faults
}

test_contrib_includes_only_what_is_installed() {
    (cd "$FERRY_SOURCE" && plugin_faults '^ferry/' contrib/{examples,libfabric,openmpi}/) >faults
    # ferry's peers run the very patterns that ferry_perf does.
    (cd "$FERRY_SOURCE" && plugin_faults '^(ferry/|tools/perf/traffic.hpp$)' contrib/bench/) >>faults
    is_empty faults
}

test_faults_are_found() {
    mkdir -p framework/{include/ferry,mca,base,core,stray} components/{a,b}
    touch framework/include/ferry/{btl,ferry}.h framework/{mca/low,base/high,base/base}.hpp components/{a/own,b/other}.hpp
    printf '#include %s\n' '<vector>' '<ferry/ferry.h>' '"mca/low.hpp"' '"high.hpp"' >framework/base/right.cpp
    printf '#include %s\n' '"base/high.hpp"' '<base/high.hpp>' '"../base/high.hpp"' '"../../components/a/own.hpp"' \
        >framework/mca/wrong.cpp
    echo '#include "base/base.hpp"' >framework/core/right.cpp
    echo '#include "base/high.hpp"' >framework/core/inside.cpp
    printf '#include %s\n' '<vector>' '<ferry/btl.h>' '"own.hpp"' >components/a/right.cpp
    printf '#include %s\n' '<ferry/ferry.h>' '"mca/low.hpp"' '"../b/other.hpp"' '"configured.h"' \
        >components/a/wrong.cpp
    { framework_faults && plugin_faults "$component_headers" components/*/; } >faults
    lacks faults right.cpp
    equal "$(grep -c mca/wrong.cpp faults) $(grep -c /a/wrong.cpp faults)" '4 4'
    contains faults 'framework/stray is not a layer'
    contains faults "inside.cpp includes base/high.hpp, and not that folder's main header"
}

run_cases "$@"
