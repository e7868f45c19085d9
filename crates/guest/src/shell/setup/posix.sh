PS1='$PWD\$ '

# The prompt's own text is the only hook that these shells have.
__belljar_hook='$(__belljar_prompt)'
__belljar_leave_prompt() { PS1=${PS1#"$__belljar_hook"}; }
__belljar_enter_prompt() { PS1=$__belljar_hook$PS1; }
