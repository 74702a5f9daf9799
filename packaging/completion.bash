#!/bin/bash
# Completes stint's commands and options from its own help.

_stint() {
    local word=${COMP_WORDS[COMP_CWORD]} before=${COMP_WORDS[COMP_CWORD - 1]} words=
    local stint=${COMP_WORDS[0]} command=${COMP_WORDS[1]}
    if [[ " ${COMP_WORDS[*]:1:COMP_CWORD-1} " == *" -- "* ]]; then
        [[ $before == -- ]] && words=$(compgen -c -- "$word")
    elif ((COMP_CWORD == 1)); then
        words="--help --version $("$stint" --help | sed -n '/^Examples/q; s/^  \([a-z][a-z]*\) .*/\1/p')"
    else
        case $command:$before in
        export:--format) words="perfetto chrome paje ctf tables callgrind pprof folded" ;;
        *:--format) words="text json csv" ;;
        *:--profile) words="cpu wall contention heap heap-peak heap-unfreed calls cache" ;;
        *:--sampler) words="auto perf ptrace proc" ;;
        *:--sample-on) words="time page-faults major-faults cycles instructions cache-misses branch-misses" ;;
        report:--by) words="function line module thread process program irq call" ;;
        report:--tree) words="callees callers" ;;
        *:--source) words="auto bpf ftrace perf poll mem" ;;
        *:-e | *:--events) words="+locks +heap +calls +syscalls +races +accesses +cache switches wakeups irqs stacks waits" ;;
        *:-p | *:--pid) words=$(cat /proc/[0-9]*/comm 2>/dev/null | grep -x '[[:alnum:]_.-]*') ;;
        *) [[ $word == -* ]] &&
            words=$("$stint" "$command" --help 2>/dev/null | sed -n 's/^  .... *\(--[a-z-]*\).*/\1/p') ;;
        esac
    fi
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}

complete -o default -F _stint stint
