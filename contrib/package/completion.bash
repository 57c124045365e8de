# Completion for ferry's tools. Options and parameters are asked of the tools themselves.

# The records of the ferry_info that lies beside the tool.
_ferry_records() {
    local tool=${COMP_WORDS[0]}
    "${tool%ferry_*}ferry_info" --all --parsable 2>/dev/null
}

_ferry_components() { _ferry_records | awk -F: -v kind="$1" '$2 == kind && $4 == "version" && !seen[$3]++ { print $3 }'; }

_ferry_values() {
    case $1 in
    btl | accelerator) _ferry_components "$1" ;;
    *) _ferry_records | awk -F: -v name="$1" '$5 == name && $6 == "enumerator" { print $9 }' ;;
    esac
}

# _ferry_offer WORDS: for the last item of a list such as ^a,b
_ferry_offer() {
    local word=${COMP_WORDS[COMP_CWORD]}
    local item=${word##*[,^]}
    mapfile -t COMPREPLY < <(compgen -P "${word%"$item"}" -W "$1" -- "$item")
}

# Where the program stands among ferry_run's words.
_ferry_program_index() {
    local index=1
    while ((index < COMP_CWORD)) && [[ ${COMP_WORDS[index]} == -* ]]; do
        case ${COMP_WORDS[index]} in
        --mca) ((index += 3)) ;;
        -n | --tune | --bind-to | --timeout) ((index += 2)) ;;
        *) ((index += 1)) ;;
        esac
    done
    echo "$index"
}

_ferry() {
    local tool=${COMP_WORDS[0]} word=${COMP_WORDS[COMP_CWORD]} last=${COMP_WORDS[COMP_CWORD - 1]} earlier='' program=-1
    ((COMP_CWORD < 2)) || earlier=${COMP_WORDS[COMP_CWORD - 2]}
    COMPREPLY=()
    [[ $tool != *ferry_run ]] || program=$(_ferry_program_index)
    if ((program > 0 && program < COMP_CWORD)); then
        if [[ ${COMP_WORDS[program]##*/} == ferry_* ]]; then
            local words=("${COMP_WORDS[@]:program}")
            local COMP_WORDS=("${words[@]}") COMP_CWORD=$((COMP_CWORD - program))
            _ferry
        fi
        return 0
    fi
    case $earlier,$last in
    --mca,*) _ferry_offer "$(_ferry_values "$last")" ;;
    --param,*) _ferry_offer "all base $(_ferry_components "$last")" ;;
    *,--mca) _ferry_offer "$(_ferry_records | awk -F: '$4 == "param" && $6 == "value" { print $5 }')" ;;
    *,--param) _ferry_offer 'all accelerator btl mca' ;;
    *,--bind-to) _ferry_offer 'core none' ;;
    *,--env) _ferry_offer 'libfabric mpich openmpi4 openmpi5' ;;
    *,--memory) _ferry_offer 'heap ferry cuda' ;;
    *,--path) _ferry_offer "all $(_ferry_records | awk -F: '$1 == "path" { print $2 }')" ;;
    *,--tune | *,-n | *,--timeout | *,--size | *,--iterations | *,--queued | *,--level | *,--type) ;;
    *)
        if [[ $word == -* || $tool == *ferry_info || $tool == *ferry_check ]]; then
            _ferry_offer "$("$tool" --help | awk '/^  -/ { gsub(",", " ", $1); print $1 }')"
        elif [[ $tool == *ferry_perf ]]; then
            _ferry_offer "$("$tool" --help | awk 'listing { print $1 } /^Tests:/ { listing = 1 }')"
        else
            mapfile -t COMPREPLY < <(compgen -c -- "$word" | sort -u)
        fi
        ;;
    esac
}

complete -o default -F _ferry ferry_check ferry_info ferry_perf ferry_run
