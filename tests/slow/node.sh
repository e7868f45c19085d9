#!/usr/bin/env bash
# The first process of cluster.py's namespaces: it becomes a Kubernetes node and its control plane.
# It starts in the folder that holds their settings. Its argument is the node's address.
set -euo pipefail
address=$1
here=$PWD

for group in groups/*; do
    name=$(basename "$group")
    mkdir -p "cgroups/$name"
    mount --bind "$(readlink "$group")" "cgroups/$name"
done
mount -t sysfs sysfs /sys
mount -t tmpfs tmpfs /sys/fs/cgroup
for group in cgroups/*; do
    mkdir "/sys/fs/cgroup/${group#*/}"
    mount --move "$group" "/sys/fs/cgroup/${group#*/}"
done

mount -t tmpfs tmpfs /run
for folder in lib log; do
    mkdir "$folder"
    mount --bind "$folder" "/var/$folder"
done

# The kubelet insists on writing these settings of the whole machine, so it gets copies.
for folder in vm kernel fs; do
    mount --bind -o ro "/proc/sys/$folder" "/proc/sys/$folder"
done
for setting in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops,keys/root_max{keys,bytes}}; do
    cat "/proc/sys/$setting" >"sysctl-${setting##*/}"
    mount --bind "sysctl-${setting##*/}" "/proc/sys/$setting"
done
mount --make-rshared /

hostname node
ip link set lo up
ip link add node type veth peer name peer
ip address add "$address/24" dev node
ip link set node up
ip link set peer up

start() { "$@" </dev/null >"$1.log" 2>&1 & }
start containerd --config containerd.toml
start etcd --data-dir /run/etcd
start kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "$address" \
    --secure-port 443 --tls-cert-file node.crt --tls-private-key-file node.key \
    --token-auth-file tokens.csv --authorization-mode RBAC --service-account-issuer cluster \
    --service-account-key-file node.crt --service-account-signing-key-file node.key \
    --service-cluster-ip-range "${address%.*}.0/24" --kubelet-preferred-address-types InternalIP \
    --kubelet-client-certificate node.crt --kubelet-client-key node.key
until curl -fs --cacert authority.crt "https://$address/readyz" >/dev/null; do sleep 0.5; done

alone=(--kubeconfig inside.json --leader-elect=false --secure-port 0)
start kube-scheduler "${alone[@]}"
start kube-controller-manager "${alone[@]}" --service-account-private-key-file node.key \
    --root-ca-file authority.crt --flex-volume-plugin-dir "$here/plugins" --kube-api-qps 200
start kubelet --config kubelet.json --kubeconfig "$here/inside.json" --node-ip "$address"
# Ends when the test does, however that ends.
cat >/dev/null
