PS1='\u@\h:\w\$ '
__belljar_editing=emacs

__belljar_leave_prompt() {
    if [[ -o history && $(builtin history 1) == *__belljar_take* ]]; then
        builtin history -d -1
    fi
    if [[ -o vi ]]; then __belljar_editing=vi; fi
    set +o emacs +o vi +o history +H
    shopt -u promptvars
    unset 'PROMPT_COMMAND[999]'
}

# A high slot survives an assignment to PROMPT_COMMAND, which sets the first.
__belljar_enter_prompt() {
    if ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] >= 501)); then
        PROMPT_COMMAND[999]=__belljar_prompt
    elif [[ ${PROMPT_COMMAND-} != *__belljar_prompt* ]]; then
        PROMPT_COMMAND="__belljar_prompt;${PROMPT_COMMAND-}"
    fi
    shopt -s promptvars
    set -o "$__belljar_editing" -o history -H
}

# Under errexit a failure ends the command, where it would have ended the shell.
__belljar_error() {
    [[ $BASHPID == "$$" && -n ${__belljar_running-} ]] || return 0
    __belljar_status=$1 __belljar_flags=$-
    set +e
    __belljar_abort
    # An interrupt that is still pending when this trap returns would be forgotten.
    :
}
set -E
# Runs no command without errexit, which leaves $_ alone. Has no quotes: see __belljar_tidy.
trap '{ case $- in *e*) __belljar_error $? ;; esac; } 2>/dev/null' ERR

# After an unclosed `$(`, the next quote that bash 5.2 parses corrupts its heap. A plain syntax
# error resets the parser.
__belljar_tidy() { [[ $__belljar_status == 0 ]] || command eval ')' || :; }

__belljar_definitions() {
    local IFS=$'\n' __belljar_name
    for __belljar_name in $(compgen -v); do
        case $__belljar_name in
        _ | __belljar_* | BASH* | COMP_* | DIRSTACK | EPOCH* | EUID | FUNCNAME | GROUPS | HISTCMD) ;;
        IFS | LINENO | PIPESTATUS | PPID | PROMPT_COMMAND | *RANDOM | SECONDS | SHELLOPTS | UID) ;;
        *) declare -p "$__belljar_name" ;;
        esac
    done
    shopt -p extglob
    declare -f
    alias -p
    umask -p
}

__belljar_inner_words() {
    compgen -abk -A function >|/proc/self/fd/@FILE@
    __belljar_report words
}
