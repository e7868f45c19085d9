# shellcheck shell=bash
# Installs what is missing on Debian or Ubuntu. Sourced by the other scripts.

repository=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# These scripts look for what they build here, wherever the user's own settings would put it.
export CARGO_TARGET_DIR=$repository/target
venv=$CARGO_TARGET_DIR/venv

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

need_packages() {
    if ! command -v dpkg-query >/dev/null; then
        echo "This is not Debian or Ubuntu; assuming that you have the equivalent of: $*" >&2
        return
    fi
    local package missing=()
    for package in "$@"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    echo "Installing ${missing[*]}" >&2
    as_root apt-get update -qq >&2
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --no-install-recommends "${missing[@]}" >&2
}

# Unpacks a package into target/servers, or the folder given, unless the program is there.
# Installing it would start it.
need_server() {
    local package=$1 program=$2 folder=${3:-$CARGO_TARGET_DIR/servers}
    compgen -G "/$program" >/dev/null || compgen -G "$folder/$program" >/dev/null && return
    as_root apt-get update -qq >&2
    dependencies() { apt-cache depends "$package" | sed -n "s/^ *Depends: \($1\)$/\1/p"; }
    # PostgreSQL's package only names the one of its current version.
    package=$(dependencies "$package-[0-9]*" | grep . || echo "$package")
    # shellcheck disable=SC2046 # One word for each library.
    need_packages $(dependencies 'lib.*')
    mkdir -p "$folder"
    (cd "$folder" && apt-get download -qq "$package" >&2 && dpkg -x ./*.deb . && rm ./*.deb)
}

# What tests/slow/engines.py and images.py run. The benchmarks use them too.
need_engines() {
    local folder=$CARGO_TARGET_DIR/bench/engines
    need_packages busybox conmon debootstrap iproute2 iptables rootlesskit runc runsc uidmap
    need_server containerd usr/bin/containerd "$folder"
    need_server docker.io usr/sbin/dockerd "$folder"
    need_server podman usr/bin/podman "$folder"
    need_server golang-github-containers-common usr/share/containers/seccomp.json "$folder"
}

# What tests/slow/cluster.py runs. The benchmarks use it too.
need_kubernetes() {
    local folder=$CARGO_TARGET_DIR/bench/kubernetes
    need_packages busybox curl debootstrap iproute2 iptables openssl runc
    if [ ! -x "$folder/bin/kubelet" ]; then
        command -v micromamba >/dev/null || { echo "Kubernetes needs micromamba." >&2; return 1; }
        micromamba create --quiet --yes --prefix "$folder" --channel conda-forge \
            kubernetes-{server,node,client}=1.34.3 kubernetes-helm=4.2.0 etcd=3.4.16 >&2
    fi
    need_server containerd usr/bin/containerd "$folder/debian"
    need_server containernetworking-plugins usr/lib/cni/bridge "$folder/debian"
}

rust_is_at_least() {
    local found
    found=$(rustc --version 2>/dev/null) || return 1
    printf '%s\n' "$1" "$(cut -d ' ' -f 2 <<<"$found")" | sort --version-sort --check=quiet
}

# A compiler that is new enough is used as it is. Otherwise rustup adds one for these scripts, and
# the user's default stays.
need_rust() {
    need_packages build-essential ca-certificates curl
    local version rustup_bin=${CARGO_HOME:-$HOME/.cargo}/bin
    version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$repository/Cargo.toml")
    rust_is_at_least "$version" && return
    export PATH=$rustup_bin:$PATH
    rust_is_at_least "$version" && return
    if command -v rustup >/dev/null; then
        rustup toolchain install "$version" --profile minimal --no-self-update >&2
    else
        curl --proto '=https' --tlsv1.2 -sSf https://sh.rustup.rs |
            sh -s -- -y --no-modify-path --profile minimal --default-toolchain "$version" >&2
    fi
    export RUSTUP_TOOLCHAIN=$version
}

# An npm from elsewhere, such as nvm, is used as it is.
need_npm() {
    command -v npm >/dev/null || need_packages npm
}

# need_conda_program NAME VERSION: for what Debian lacks. Puts it on PATH.
need_conda_program() {
    local folder=$CARGO_TARGET_DIR/bench/conda/$1-$2
    if [ ! -x "$folder/bin/$1" ]; then
        command -v "$1" >/dev/null && return
        command -v micromamba >/dev/null || { echo "Install $1, or micromamba." >&2; return 1; }
        micromamba create --quiet --yes --prefix "$folder" --channel conda-forge "$1=$2" >&2
    fi
    export PATH=$PATH:$folder/bin
}

need_rust_linters() {
    { cargo fmt --version && cargo clippy --version; } &>/dev/null ||
        rustup component add rustfmt clippy
}

need_venv() {
    local wanted=$repository/tests/requirements.txt installed=$venv/requirements.txt
    cmp -s "$wanted" "$installed" && return
    need_packages python3 python3-venv
    python3 -m venv "$venv"
    local install=("$venv/bin/pip" install --quiet --disable-pip-version-check --no-warn-conflicts)
    "${install[@]}" -r <(grep -v '^agent-sandbox' "$wanted")
    "${install[@]}" --no-deps -r "$wanted"
    cp "$wanted" "$installed"
}
