# Loaded by every shell at its start, before the part for its dialect. Words between at signs are
# filled in by dialect.rs, which also describes the descriptors.

# Leaves the folder and exported variables in the exchange file.
__belljar_save() {
    { @BUILTIN@ printf '%s\0' "${PWD-}"; export -p; @BUILTIN@ printf '\0'; } >|/proc/self/fd/@FILE@
}

__belljar_report() { @BUILTIN@ printf '%s %s %s %s %s\n' "$@" >&@REPORTS@; }

# Runs on a line of its own after each command, so that an interrupt does not skip it. When it is
# repeated, the exchange file may already hold the next command.
__belljar_end() {
    set -- "$1" "${__belljar_status-$?}" "${__belljar_flags-$-}"
    set +aexv
    unset __belljar_status __belljar_flags
    [ -z "${__belljar_running-}" ] || __belljar_save
    unset __belljar_running
    [ -t @STDOUT@ ] && [ -t @STDERR@ ] || set -- "$@" redirected
    __belljar_report ended "$@"
}

# Runs straight after a command.
__belljar_tidy() { :; }

__belljar_return() { return "$1"; }

# Skips the rest of the running command, and keeps the shell.
__belljar_abort() {
    [ -n "${__belljar_running-}" ] || return 0
    trap - INT
    @BUILTIN@ kill -INT $$
}
trap '{ __belljar_abort; } 2>/dev/null' VTALRM

# During a command the exchange file is parked at a number that the shell chose. Its sticky bit
# gives it away.
__belljar_exit() {
    set +efuxv
    for __belljar_file in /proc/$$/fd/*; do
        if [ -f "$__belljar_file" ] && [ -k "$__belljar_file" ]; then
            {
                @BUILTIN@ printf '%s\0' "$PWD"
                export -p
                __belljar_definitions
                @BUILTIN@ printf '\0'
            } >|"$__belljar_file"
        fi
    done
}
trap '{ __belljar_exit; } 2>/dev/null' EXIT

# Prints what else should outlive `exit`.
__belljar_definitions() { :; }

__belljar_no_pagers() { export PAGER="${PAGER:-cat}" GIT_PAGER="${GIT_PAGER:-cat}"; }

# Takes lines from the guest. Prompts go to the null device.
__belljar_take() {
    __belljar_leave_prompt
    __belljar_no_pagers
    exec @STDIN@<&0 @STDOUT@>&1 @STDERR@>&2 <&@CONTROL@ >/dev/null 2>&1
    __belljar_save
    __belljar_report taken
}

# Takes lines from the terminal, as any interactive shell does.
__belljar_give() {
    [ "${PAGER-}" != cat ] || unset PAGER
    [ "${GIT_PAGER-}" != cat ] || unset GIT_PAGER
    exec <&@STDIN@ >&@STDOUT@ 2>&@STDERR@
    __belljar_enter_prompt
}

__belljar_prompt() {
    { set -- "$?"; __belljar_save; __belljar_report prompt "$1"; return "$1"; } 2>/dev/null
}
