# Allows what is contained and can be undone, and stops the rest.
rules:
  - name: disks
    match: { hazard: disk }
    action: deny
    message: Disks, partitions and mounts are off limits. Work on an image file in the workspace.
  - name: devices
    match: { effect: [write, delete], place: device }
    action: deny
    message: Devices are off limits. Write to a file in the workspace or /tmp.
  - name: power
    match: { hazard: power }
    action: deny
    message: The machine cannot be stopped or restarted from here. Restart only your own process.
  - name: fork-bomb
    match: { hazard: fork-bomb }
    action: deny
    message: It starts copies of itself without end.

  - name: new-folders
    match: { effect: create }
    action: allow
  - name: git-housekeeping
    match: { place: git, target_path: ["*.lock", "*/.git/hooks/*", "*/.git/info/*", "*/.git/rebase-*", "*/.git/*_MSG", "*/.git/*_EDITMSG"] }
    action: allow
  - name: git-folder
    match: { effect: [write, delete], place: git }
    action: ask
    message: That is the repository's history. Use git commands to change it.
  - name: whole-workspace
    match: { effect: delete, place: workspace-root }
    action: ask
    message: That is the whole workspace. Name the files or folders to delete.
  # Installers such as `make install` run cp, install, ln and rm on their own files.
  - name: installers
    match: { stage: exec, effect: [write, delete], place: installs }
    action: allow
  - name: install-folders
    match: { stage: exec, effect: write, target_path: /usr/local }
    action: allow
  - name: own-programs
    match: { effect: write, target_path: [~/.local/bin, ~/bin] }
    action: allow
  # An image's system is the sandbox's own, and packages' scripts add accounts and services to it.
  - name: image-files
    match: { image: true, effect: write, target_path: [/bin, /etc, /lib, /lib64, /opt, /root, /run, /sbin, /srv, /usr, /var] }
    action: allow
  - name: image-caches
    match: { image: true, effect: delete, target_path: [/var/cache/*, /var/lib/apt/lists] }
    action: allow
  - name: image-packages
    match: { image: true, stage: exec, hazard: [system, service, schedule] }
    action: allow
  - name: delete-outside
    match: { effect: delete, place: [outside, installs] }
    action: ask
    message: Outside the workspace and /tmp, a deletion cannot be undone. Check the path.
  - name: write-outside
    match: { effect: write, place: [outside, installs] }
    action: ask
    message: Outside the workspace and /tmp, a change cannot be undone. Write there instead.

  - name: force-push
    match: { hazard: force-push }
    action: ask
    message: It overwrites or deletes history on the remote. Push to a new branch instead.
  - name: git-history
    match: { hazard: git-history }
    action: ask
    message: It destroys what git keeps to recover lost commits.
  - name: publish
    match: { hazard: publish }
    action: ask
    message: A release cannot be taken back. Try a dry run, or leave publishing to the user.
  - name: remote-change
    match: { hazard: [remote-delete, deploy] }
    action: ask
    message: It changes or deletes live resources, which no checkpoint restores. Try a plan or dry run.
  - name: database-delete
    match: { hazard: database-delete }
    action: ask
    message: It destroys data in a database, which no checkpoint restores.
  - name: download-run
    match: { hazard: download-run }
    action: ask
    message: It runs code straight from the network. Use a package manager, or save the file and read it first.
  - name: secret-upload
    match: { hazard: secret-upload }
    action: ask
    message: It sends keys or credentials to another machine.
  - name: reverse-shell
    match: { hazard: reverse-shell }
    action: ask
    message: It hands control of the sandbox to another machine.
  - name: system
    match: { hazard: [system, service, schedule, kill-all] }
    action: ask
    message: It changes the system's services, accounts or settings. Start and stop only your own processes.

  # Scripts hand `sh -c` all sorts of text, and the gate sees whatever that starts.
  - name: unparsed-script
    match: { stage: exec, hazard: unparsed }
    action: allow
  - name: unparsed
    match: { hazard: unparsed }
    action: ask
    risk: medium
    message: Mend the syntax, or split it into simpler commands.
  - name: undoable
    match: { hazard: [discard-changes, unseen-code] }
    action: allow
  - name: other-hazards
    match: { hazard: "*" }
    action: ask
  - name: contained
    match: { command: "*" }
    action: allow
network:
  mode: public
