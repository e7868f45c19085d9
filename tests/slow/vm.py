"""A Debian machine with systemd and cgroup v2, emulated by QEMU and reached over SSH.

with Machine(lent=folder) as machine:  # `folder` appears at /mnt
    machine.sh("id")                   # as an ordinary user, in a new login session
"""

import contextlib
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, Self

from . import debian

USER = "ada"
# An emulated processor is slow. Only to detect a hang.
PATIENCE = 1200
INSTALL = """
    mkdir -p /etc/initramfs-tools/conf.d
    printf 'MODULES=list\\nCOMPRESS=gzip\\n' >/etc/initramfs-tools/conf.d/small
    apt-get update -qq
    apt-get install -qq --no-install-recommends linux-image-cloud-amd64 systemd systemd-sysv udev \\
        dbus dbus-user-session libpam-systemd kmod openssh-server procps curl git python3 busybox \\
        bubblewrap
    apt-get clean
"""
CONFIGURE = f"""
    printf '%s\\n' virtio_pci virtio_blk ext4 >>/etc/initramfs-tools/modules
    update-initramfs -u
    useradd --create-home --shell /bin/bash --password '*' {USER}
    ssh-keygen -q -t ed25519 -N '' -f /root/key
    echo 'AuthorizedKeysFile /etc/ssh/key.pub' >/etc/ssh/sshd_config.d/key.conf
    cp /root/key.pub /etc/ssh/
    printf '%s\\n' '/dev/vda / ext4 defaults' '/dev/vdb /mnt ext4 ro,x-systemd.device-timeout=0' \\
        >/etc/fstab
    printf '%s\\n' [Match] 'Name=e*' [Network] Address=10.0.2.15/24 \\
        >/etc/systemd/network/wired.network
    systemctl enable systemd-networkd
    systemctl mask apt-daily.timer apt-daily-upgrade.timer serial-getty@ttyS0.service
    for manager in system user; do
        printf '%s\\n' DefaultTimeoutStartSec=20min >>/etc/systemd/$manager.conf
    done
    echo vm >/etc/hostname
    : >/etc/resolv.conf
    rm /usr/sbin/policy-rc.d
"""
# Installed here, it could displace this machine's own QEMU tools.
EMULATOR = """
    apt-get update -qq
    apt-get install -qq --no-install-recommends qemu-system-x86
    apt-get clean
"""


def disk_image(folder: Path, path: Path, size: str) -> None:
    subprocess.run(["mke2fs", "-q", "-t", "ext4", "-d", folder, path, size], check=True)


def system() -> Path:
    """A folder with a disk, its kernel, and the key that lets anyone in."""
    folder = debian.cached("vm", INSTALL, CONFIGURE)
    if not folder.exists():
        with debian.unfinished(folder) as draft:
            root = debian.copy(debian.root_after(INSTALL), draft / "root")
            debian.run(root, CONFIGURE)
            for name in ["vmlinuz", "initrd.img", "root/key"]:
                shutil.copy(root / name, draft)
            disk_image(root, draft / "disk", "4G")
            shutil.rmtree(root)
    return folder


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class Machine:
    """Its network leads nowhere, and its disk forgets every change."""

    def __init__(self, lent: Path) -> None:
        self._lent, self._system, self._port = lent, system(), free_port()

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as cleanup:
            self._folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
            disk_image(self._lent, self._folder / "lent", "2G")
            self._qemu = cleanup.enter_context(subprocess.Popen(self._command(), env=debian.ENV))
            cleanup.callback(self._qemu.kill)
            deadline = time.monotonic() + PATIENCE
            while self.run("systemctl is-system-running --wait; true", user="root").returncode:
                is_booting = self._qemu.poll() is None and time.monotonic() < deadline
                assert is_booting, (self._folder / "console").read_text(errors="replace")
                time.sleep(1)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def ssh(self, *options: str, user: str = USER) -> list[str]:
        known = ["StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "LogLevel=ERROR"]
        settings = [f"-o{it}" for it in [*known, "BatchMode=yes", "ConnectTimeout=60"]]
        key = ["-F/dev/null", "-oIdentityAgent=none", f"-i{self._system}/key"]
        return ["ssh", *key, *settings, f"-p{self._port}", *options, f"{user}@127.0.0.1"]

    def run(self, script: str, user: str = USER) -> subprocess.CompletedProcess[Any]:
        command = [*self.ssh(user=user), f"set -euo pipefail\n{script}"]
        return subprocess.run(command, input="", capture_output=True, text=True, timeout=PATIENCE)

    def sh(self, script: str, user: str = USER) -> str:
        done = self.run(script, user)
        assert done.returncode == 0, done.stdout + done.stderr
        return str(done.stdout)

    def _command(self) -> list[str | Path]:
        qemu = """
            exec qemu-system-x86_64 -accel tcg -cpu max -smp 2 -m 2048 -nodefaults -display none \\
                -no-reboot -serial file:/run/here/console \\
                -kernel /run/system/vmlinuz -initrd /run/system/initrd.img \\
                -append 'root=/dev/vda rw console=ttyS0 quiet panic=-1 mitigations=off' \\
                -drive file=/run/system/disk,format=raw,if=virtio,snapshot=on \\
                -drive file=/run/here/lent,format=raw,if=virtio,readonly=on \\
        """.rstrip()
        forward = f"hostfwd=tcp:127.0.0.1:{self._port}-:22"
        network = f"\n-nic user,model=virtio-net-pci,restrict=on,{forward}"
        shown = {self._system: "/run/system", self._folder: "/run/here"}
        return debian.inside(debian.root_after(EMULATOR), qemu + network, shown)
