# Version control and its hosts.
git:
  style: ordered
  flags: -C= -c= --git-dir= --work-tree= --namespace= --config-env=
  folder: -C --work-tree
  opaque: true
  cases:
    - sub: push
      flags: >-
        -f|--force --force-with-lease=? -d|--delete -n|--dry-run --mirror --prune -u|--set-upstream
        -o|--push-option= --repo=
      network: true
      cases:
        - { flag: -n }
        - { flag: -f|--force-with-lease|-d|--mirror|--prune, hazard: force-push }
        - { value: { 2..: "+*|:?*" }, hazard: force-push }
    - sub: clone
      flags: -b|--branch= --depth= -o|--origin= -c|--config= --filter= -j|--jobs= --reference= --template=
      network: true
      creates: 2|1#name
      cases: [{ value: { "1": "http*://*|ssh://*|git://*|*@*:*" }, connects: 1 }]
    - { sub: fetch|pull|ls-remote|submodule update|remote update|lfs pull|lfs fetch, network: true }
    - { sub: ls-files|ls-tree, opaque: false, prints: =… }
    - sub: rev-parse
      opaque: false
      cases:
        - { flag: --show-toplevel, prints: =/workspace }
        - { flag: --git-dir|--git-common-dir|--absolute-git-dir, prints: =/workspace/.git }
        - { prints: =… }
    - sub: diff|log|show|grep|diff-tree|diff-index|diff-files|whatchanged|range-diff
      flags: --output= -O|--open-files-in-pager=?
      opaque: false
      writes: --output
      cases: [{ flag: -O|--ext-diff, opaque: true }, { flag: --name-only|-l, prints: =… }]
    - { sub: describe|merge-base|rev-list|name-rev, opaque: false, prints: =… }
    - sub: >-
        status|blame|annotate|shortlog|cat-file|show-ref|show-branch|for-each-ref|count-objects|check-ignore|
        check-attr|cherry|var|version|verify-*|stash list|stash show|worktree list|submodule status|
        remote get-url|reflog show
      opaque: false
    - sub: branch|tag|remote
      flags: --contains= --merged= --no-merged= --points-at= --sort= --format= -m= -d|--delete -f|--force
      cases:
        - { flag: -l|--list|--show-current, opaque: false, prints: =… }
        - { word: "*" }
        - { unless: -d|-D|-m|-M|-u|--set-upstream-to|--unset-upstream|--edit-description, opaque: false }
    - { sub: config, cases: [{ flag: --get*|-l|--list, opaque: false }] }
    # `git gc` runs `reflog expire --all` and `prune --expire 2.weeks.ago`, which spare what is recent.
    - sub: reflog
      flags: --expire= --expire-unreachable=
      cases:
        - { sub: delete|drop, hazard: git-history }
        - { flag: --expire|--expire-unreachable, hazard: git-history }
        - { opaque: false }
    - sub: prune
      flags: -n|--dry-run --expire=
      cases: [{ value: { --expire: "*.weeks.ago|*.months.ago|never" } }, { unless: -n, hazard: git-history }]
    - { sub: gc, flags: --prune=?, cases: [{ value: { --prune: now|all }, hazard: git-history }] }
    - { sub: filter-branch|filter-repo, unless: --analyze|--dry-run, hazard: git-history }
    - { sub: reset, cases: [{ flag: --hard, deletes: =…, hazard: discard-changes }] }
    - { sub: clean, flags: -n|--dry-run -e= -f|--force, cases: [{ unless: -n, deletes: =…, hazard: discard-changes }] }
    - { sub: stash drop|stash clear, hazard: discard-changes }
    - { sub: restore, flags: -S|--staged, cases: [{ unless: -S, deletes: =…, hazard: discard-changes }] }
    - { sub: checkout|switch, flags: -f|--force|--discard-changes, cases: [{ flag: -f, deletes: =…, hazard: discard-changes }, { word: ., writes: =…, hazard: discard-changes }] }
    - { sub: worktree remove, flags: -f|--force, cases: [{ flag: -f, deletes: 1 }] }
    - { sub: svn dcommit|p4 submit|send-email, hazard: publish }
    - { sub: rm, flags: -n|--dry-run, cases: [{ unless: --cached|-n, deletes: args }] }
    - { sub: archive|format-patch, flags: -o|--output|--output-directory=, writes: -o }
    - { sub: submodule foreach, style: ordered, folder: =…, shell: args }
    - { sub: bisect run, style: ordered, runs: args }
    - { sub: rebase, flags: -x|--exec=, cases: [{ flag: -x, shell: -x }] }
    - { sub: credential fill, prints: secret }
    - { sub: commit, flags: -m|--message= -F|--file= -a|--all -n|--no-verify -s|--signoff -S|--gpg-sign=? }
    - { sub: add, flags: -A|--all -f|--force -u|--update -p|--patch }
    - { sub: update-ref, flag: -d, hazard: discard-changes }
    - { value: { -c: alias.* }, hazard: unseen-code }
git-filter-repo bfg: { opaque: true, cases: [{ unless: --analyze|--dry-run, hazard: git-history }] }
hg jj svn:
  opaque: true
  cases:
    - { word: push, flag: -f|--force|--deleted, hazard: force-push }
    - { sub: delete|rm|del|remove, word: "*://*", hazard: remote-delete }
gh glab hub:
  flags: -R|--repo= -X|--method= -t|--title= -b|--body= -m|--message= -n|--notes= -q|--jq= -H= -f= -F= --input=
  network: true
  opaque: true
  cases:
    - { sub: "* delete|* delete-*|* * delete|* remove|repo archive|repo rename|repo transfer", hazard: remote-delete }
    - sub: api
      reads: "-F#at --input"
      connects: =…
      cases:
        - { value: { -X: delete }, hazard: remote-delete }
        - { value: { -f -F: "query=*mutation*delete*" }, hazard: remote-delete }
    - { sub: auth token, prints: secret }
    - { sub: release create|release upload, reads: 2.., cases: [{ unless: --draft|-d, hazard: publish }] }
    - { sub: repo edit, flag: --visibility, hazard: publish }
    - { sub: repo sync, flag: --force, hazard: force-push }
    - { sub: pr merge|mr merge, hazard: deploy }
    - { sub: gist create|snippet create, reads: args }
