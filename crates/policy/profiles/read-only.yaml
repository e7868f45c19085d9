# Allows reading, and denies all else.
rules:
  - name: reading
    match: { effect: read }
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
