# Containers, clusters and clouds.
docker podman nerdctl docker-compose podman-compose buildah:
  style: ordered
  flags: -H|--host= -c|--context= --config= -f|--file= -p|--project-name= --env-file= --profile=
  opaque: true
  cases:
    - sub: compose
      style: ordered
      flags: -f|--file= -p|--project-name= --env-file= --profile= --project-directory=
      cases:
        - &down { sub: down, flags: -v|--volumes, cases: [{ flag: -v, hazard: remote-delete }] }
        - &exec
          sub: exec|container exec
          style: ordered
          flags: -e|--env= -u|--user= -w|--workdir= --env-file=
          remote: true
          runs: 2..
        - &run
          sub: run|container run|create
          style: ordered
          flags: >-
            -v|--volume= -e|--env= -p|--publish= -u|--user= -w|--workdir= -l|--label= -h|--hostname= -m|--memory= --name=
            --network|--net= --env-file= --entrypoint= --mount= --platform= --cpus= --gpus= --restart= --add-host= --cap-add=
            --device= --tmpfs= --shm-size= --security-opt= --pull=
          remote: true
          disposable: true
          runs: 2..
          cases:
            - { flag: --privileged, hazard: system }
            - { value: { -v: "/:*|/etc:*|/var:*|/usr:*|/root:*|/home:*|/home/agent:*|/home/agent/:*|*docker.sock:*" }, hazard: system }
        - &push { sub: push|image push|manifest push, hazard: publish }
    - *down
    - *exec
    - *push
    - *run
    - { sub: build|buildx build|buildx bake, cases: [{ flag: --push, hazard: publish }] }
    - { sub: volume rm|volume remove|volume prune|system prune|system reset|stack rm|service rm|secret rm|swarm leave, hazard: remote-delete }
    - { sub: cp, remote_paths: true, reads: 1, writes: 2 }
kubectl oc k3s microk8s:
  flags: >-
    -n|--namespace= --context= --kubeconfig= --cluster= -f|--filename= -l|--selector= -o|--output= -c|--container=
    --replicas= -p|--patch= --dry-run=? -A|--all-namespaces
  network: true
  opaque: true
  cases:
    - { flag: --dry-run }
    - { sub: get secret*, flag: -o, prints: secret }
    - { sub: get|describe|logs|auth|config|explain|top|diff|wait|rollout status|rollout history }
    - { sub: exec, remote: true, runs: 2.. }
    - { sub: cp, remote_paths: true, reads: 1, writes: 2 }
    - { word: delete|drain, hazard: remote-delete }
    - { word: apply|replace|scale|patch|edit|set|rollout|cordon|taint, hazard: deploy }
helm helmfile:
  flags: -n|--namespace= --kube-context= -f|--values= --set= -e=
  network: true
  opaque: true
  cases:
    - { flag: --dry-run }
    - { sub: uninstall|delete|del|un|destroy, hazard: remote-delete }
    - { sub: install|upgrade|rollback|apply|sync, hazard: deploy }
    - { sub: push, hazard: publish }
terraform tofu terragrunt:
  style: words
  flags: -var= -var-file= -target= -out=
  opaque: true
  cases:
    - { sub: plan|run-all plan }
    - { word: destroy|destroy-all|force-unlock, hazard: remote-delete }
    - { sub: state rm|state push|workspace delete, hazard: remote-delete }
    - { word: apply|apply-all, hazard: deploy }
aws awslocal awscli:
  flags: --region= --profile= --output= --query= --endpoint-url= --exclude= --include= --acl= --body=
  network: true
  opaque: true
  cases:
    - { flag: --dry-run|--dryrun|--generate-cli-skeleton }
    - { value: { last: help } }
    - { sub: s3 rm|s3 rb, hazard: remote-delete }
    - { sub: s3 mv, remote_paths: true, reads: 1, deletes: 1, writes: 2 }
    - { sub: s3 cp|s3 sync, remote_paths: true, reads: 1, writes: 2, cases: [{ flag: --delete, deletes: 2 }] }
    - sub: >-
        * delete*|* batch-delete*|* terminate-*|* deregister-*|* purge-*|* remove-*|* destroy*|* revoke-*|* detach-*|
        * release-*|* disable-*|* stop-*|* reboot-*|* schedule-key-deletion|* close-account|* admin-delete-*|* reset-*
      hazard: remote-delete
    - { sub: "* deploy|* update-function-code|* update-service|* update-stack", hazard: deploy }
    - { sub: configure export-credentials|secretsmanager get-secret-value, prints: secret }
    - { reads: --body }
gsutil s3cmd azcopy b2 mc s5cmd ossutil:
  flags: -o= -h=
  network: true
  opaque: true
  remote_paths: true
  cases:
    - { sub: rm|rb|del|remove|delete*, hazard: remote-delete }
    - { sub: cp|copy|put|get|rsync|sync|mirror, reads: ..last, writes: last, cases: [{ flag: -d|--delete*|--remove, deletes: last }] }
bq:
  network: true
  opaque: true
  cases: [{ sub: rm|truncate, hazard: database-delete }, { sub: query, unless: --dry_run, sql: args stdin }]
? gcloud az doctl hcloud linode-cli oci ibmcloud scw vultr-cli openstack eksctl kops argocd flux velero nomad
  flyctl fly heroku netlify railway render wrangler firebase supabase pscale neonctl turso atlas databricks
  pulumi cdk cdktf sam serverless sls sst amplify copilot eb kamal vagrant cf stripe civo exo ceph rbd rados radosgw-admin
  knife juju dokku tsuru upctl ovhai yc nebius okteto skaffold
: flags: -a|--app= --project= -n|--name= -g|--resource-group= --query= --filter= --format= --command= -m|--message=
  network: true
  opaque: true
  cases:
    - { flag: --dry-run|--preview-only|--what-if|--local }
    - { sub: help|config|logs|preview|diff }
    - { word: list|describe|show|ls }
    - { sub: storage cp|storage rsync, remote_paths: true, reads: ..last, writes: last, cases: [{ flag: --delete-*, deletes: last }] }
    - word: >-
        delete|destroy|remove|rm|purge|terminate|uninstall|down|reset|delete-*|*:delete|*:destroy|*:reset|*:remove|
        *:disable|deallocate|del|drop|wipe|disable|revoke|unset|*:unset|*-delete|remove-*|prune
      hazard: remote-delete
    - { sub: "* stop|* * stop|*:stop|* power-off|* * power-off|* poweroff|* rebuild|* * rebuild", hazard: deploy }
    - { word: deploy|up|publish|rollback|*:rollback, hazard: deploy }
    - { flag: --command, remote: true, shell: --command, sql: --command }
vercel:
  network: true
  opaque: true
  cases:
    - { word: rm|remove, hazard: remote-delete }
    - { sub: build|pull|dev|env|ls|list|logs|inspect }
    - { flag: --prod, hazard: deploy }
    - { sub: promote|rollback, hazard: deploy }
ansible:
  flags: -a|--args= -m= -i= -u=
  network: true
  opaque: true
  cases: [{ value: { -a: "*state=absent*" }, hazard: remote-delete }, { remote: true, shell: -a }]
ansible-playbook:
  flags: -c|--connection= -C|--check
  network: true
  opaque: true
  cases: [{ value: { -c: local } }, { unless: --check|--syntax-check|--list-*, hazard: deploy }]
pssh parallel-ssh pdsh clush: { style: ordered, flags: -h|-H|-w|-g|-l|-t|-p=, network: true, remote: true, shell: args }
salt salt-ssh: { network: true, opaque: true, cases: [{ sub: "* cmd.*", remote: true, shell: 1 }, { word: state.*|system.*, hazard: deploy }] }
hdfs hadoop: { style: words, network: true, opaque: true, cases: [{ flag: -rm|-rmr|-expunge|-format|-deleteSnapshot, hazard: remote-delete }] }
aws-nuke cloud-nuke: { cases: [{ unless: --dry-run, hazard: remote-delete }] }
virsh: { opaque: true, cases: [{ word: destroy|undefine|vol-delete|vol-wipe, hazard: remote-delete }] }
restic borg: { opaque: true, cases: [{ word: forget|prune|delete, unless: --dry-run|-n, hazard: remote-delete }] }
