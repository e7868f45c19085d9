# Allows reading, and denies all else. The workspace, mounts and volumes are mounted read-only.
rules:
  - name: reading
    match: { effect: read }
    action: allow
  # The gate judges what it starts, and the mounts stop its redirections.
  - name: interactive-shell
    match: { effect: run, pattern: '^(/usr)?(/bin/)?(ba|da|z)?sh( -[il]+)*$' }
    action: allow
  - name: no-changes
    match: { effect: [write, delete, network, hazard] }
    action: deny
    message: This sandbox is read-only. Describe the change instead of making it.
  - name: read-only
    match: { command: "*" }
    action: deny
    message: This sandbox is read-only, and runs only programs that are known to change nothing.
network:
  mode: none
