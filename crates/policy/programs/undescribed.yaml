# What the words of a program with no description usually mean. Only hazards, and changes to
# absolute paths outside the workspace, are taken from this.
"*":
  flags: >-
    -o|--output|--out|--outfile|--out-file|--output-file|--outdir|--out-dir|--output-dir|--dest|--destination=
    --query|--execute|--sql|--eval|--command= -k|-m|--message|--title|--filter|--grep|--match|--pattern|--name|--crate-name=
  writes: -o
  cases:
    - { flag: --dry-run|--dryrun|--dry_run|--check|--what-if|--noop|--simulate|--local|-h }
    - { sub: help|test|lint|check|search|grep|find|list|ls|show|explain|generate|gen|new|add|init|completion*|cache|config|plugin* }
    - { word: "/dev/[shv]d[a-z]*|/dev/xvd*|/dev/nvme*|/dev/mmcblk*|/dev/disk*|/dev/mapper/*|/dev/md[0-9]*|/dev/mtd*", hazard: disk }
    - value:
        args --query: &statements >-
          drop table *|drop database *|drop schema *|drop keyspace *|drop user *|drop * cascade*|drop * if exists *|
          drop bucket *|drop measurement *|drop stream *|truncate table *|delete from *|alter table * drop column *|flushall|flushdb
      hazard: database-delete
    - { flag: --write|--in-place|--inplace|--fix|--overwrite, writes: args }
    - word: >-
        delete|destroy|terminate|purge|drop|wipe|erase|nuke|teardown|decommission|deprovision|truncate|obliterate|expunge|
        *:delete|*:destroy|*:drop|*:purge|*:wipe|*:reset|*.destroy|*.delete|*-drop|*-destroy|*-purge
      hazard: remote-delete
    - { sub: "delete[-_]*|* delete[-_]*|drop[-_]*|* drop[-_]*|destroy[-_]*|purge[-_]*|* purge[-_]*|* Delete[A-Z]*|* Terminate[A-Z]*|db reset|database reset", hazard: remote-delete }
    - { flag: --destroy|--purge-all|--delete-all|--drop|--drop-*|--wipe|--nuke|--no-dry-run, hazard: remote-delete }
    - { word: reboot|poweroff|power-off|powercycle, hazard: service }
    - { word: power, value: { last: off|cycle|reset }, hazard: service }
    # A noun and a verb, with the question waived: `civo kubernetes remove a -y`.
    - { sub: "* rm|* remove|* del|* reset|* * rm|* * remove|* * del", flag: -y|--yes*|-f|--force, hazard: remote-delete }
    # Package managers and local tools use these words too, so it takes a second sign.
    - word: rm|rmr|remove|del|uninstall|undeploy|prune|reset|down|trash|clean|flush|revoke|remove-*
      deletes: args
      cases:
        - &elsewhere
          flag: --host|--server|--url|--endpoint|--region|--zone|--cluster|--namespace|--org|--account|--app|--stage|--remote|--prod*|--confirm*|--auto-approve
          hazard: remote-delete
        - { word: "*://*|prod|prod-*|*-prod|production*|staging|bucket*|cluster*|database*|db|instance*|server*|volume*|vm|vms|snapshot*|backup*|queue*|topic*|stream*|app|apps|site*|secret*", hazard: remote-delete }
    - { flag: --delete|--remove|--purge, deletes: args, cases: [*elsewhere] }
    - { sub: publish|unpublish|yank|upload|push|* publish|* unpublish|* upload|* push|release create, hazard: publish }
    - { sub: deploy|* deploy|deploy:*|*:deploy|*-deploy, hazard: deploy }
