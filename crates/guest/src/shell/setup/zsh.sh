PS1='%n@%m:%~%# '
setopt interactive_comments no_hup no_check_jobs hist_ignore_space

__belljar_leave_prompt() {
    precmd_functions=(${precmd_functions:#__belljar_prompt})
    unsetopt zle prompt_cr prompt_sp
    # A history of its own keeps the guest's lines out of the person's.
    fc -p
}

__belljar_enter_prompt() {
    fc -P
    precmd_functions+=(__belljar_prompt)
    setopt zle prompt_cr prompt_sp
}
