# Allows reading, and asks for all else. List more commands in a policy with `extends: strict`.
rules:
  - name: machine
    match: { hazard: [disk, power, fork-bomb] }
    action: deny
    message: Disks and power are off limits, as is exhausting the machine.
  - name: devices
    match: { effect: [write, delete], place: device }
    action: deny
    message: Devices are off limits.
  - name: hazards
    match: { hazard: "*" }
    action: ask
    message: It may do lasting damage. Tell the user why it is needed.
  - name: reading
    match: { effect: read }
    action: allow
  - name: changes-outside
    match: { effect: [write, delete], place: [outside, installs, git] }
    action: ask
    message: No checkpoint restores that place. Work in the workspace or /tmp.
  - name: whole-workspace
    match: { effect: delete, place: workspace-root }
    action: ask
    message: That is the whole workspace. Name the files or folders to delete.
  - name: not-listed
    match: { command: "*" }
    action: ask
    message: Only reading and listed commands run unasked.
network:
  mode: allow-list
  otherwise: ask
