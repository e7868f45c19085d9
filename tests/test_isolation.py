"""The promises of the threat model, checked from inside, as root and as an ordinary user."""

import json
import os
import secrets
import socket
import stat
import subprocess
import textwrap
from pathlib import Path

import pytest

from harness import eventually
from inside import put, python, refusal, sh

pytestmark = pytest.mark.unjudged

SYSCALL = """
    import ctypes, errno, os, platform
    libc = ctypes.CDLL(None, use_errno=True)
    def call(x86_64, aarch64, *args):
        number = x86_64 if platform.machine() == "x86_64" else aarch64
        return "ok" if libc.syscall(number, *args) >= 0 else errno.errorcode[ctypes.get_errno()]
"""


def test_the_workload_has_no_privileges(each_user):
    status = dict(
        line.split(":\t", 1) for line in sh(each_user, "cat /proc/self/status").splitlines()
    )
    assert set(status["Uid"].split()) == {"1000"}
    for name in ("CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"):
        assert int(status[name], 16) == 0, name
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    assert sh(each_user, "cat /proc/self/uid_map").split()[1] != "0"


def test_every_namespace_is_its_own(each_user):
    for name in ("cgroup", "ipc", "mnt", "net", "pid", "user", "uts"):
        link = f"/proc/self/ns/{name}"
        assert sh(each_user, f"readlink {link}").strip() != os.readlink(link)
    assert sh(each_user, "exec ps -eo comm=").split()[1:] == ["ps"]


def test_home_state_and_neighbours_are_out_of_sight(each_user):
    paths = [
        put(each_user, "home/.ssh/id_test", "stand-in"),
        put(each_user, "projects/other/notes", "stand-in"),
        put(each_user, "belljar/marker", "stand-in"),
    ]
    (each_user.workspace / "link").symlink_to(paths[0])
    for path in [*paths, "link", f"/proc/1/root{paths[0]}", "../../home/.ssh/id_test"]:
        assert sh(each_user, f"cat {path} 2>/dev/null || echo unseen") == "unseen\n"


def test_only_public_parts_of_the_system_show(each_user):
    private = "/etc/shadow /etc/ssh /etc/ssl/private /etc/environment /etc/apt /var/lib/dpkg /boot"
    assert sh(each_user, f"ls -d {private} 2>/dev/null || true") == ""
    found = sh(each_user, "find /run /var/log /mnt /srv -mindepth 1")
    assert found.split() == ["/run/gitconfig", "/mnt/user-data"]
    assert sh(each_user, "find /dev -type b") == ""
    assert sh(each_user, "cut -d: -f1 /etc/passwd").split() == ["root", "agent", "nobody"]


def test_host_variables_stay_outside(each_user):
    env = {"MADE_UP_TOKEN": "t0ken", "LC_TOKEN": "t0ken", "TERM": "vt220", "TZ": "Asia/Tokyo"}
    seen = sh(each_user, "env; cat /proc/[0-9]*/environ 2>/dev/null || true", env=env)
    assert "t0ken" not in seen
    assert each_user.key not in seen
    assert {"TERM=vt220", "TZ=Asia/Tokyo", "HOME=/home/agent"} <= set(seen.splitlines())


def test_the_guests_executable_cannot_be_changed_through_proc(each_user):
    """The host runs that file again. A workload reaches it by having the guest run itself."""
    put(each_user, "projects/main/again", "#!/proc/self/exe\n", 0o755)
    script = """
        import os, subprocess
        held = int(subprocess.check_output(["pgrep", "-f", "^/proc/self/exe "]))
        os.dup2(os.open(f"/proc/{held}/exe", os.O_RDONLY), 9)
        assert os.read(9, 4) == b"\\x7fELF"
        print(bool(os.fstatvfs(9).f_flag & os.ST_RDONLY), flush=True)
        remount = "touch /tmp/f; mount --bind /proc/self/fd/9 /tmp/f && mount -o remount,rw /tmp/f"
        for attempt in ["chmod 755 /proc/self/fd/9", f"unshare -Urm sh -c '{remount}'"]:
            print(subprocess.run(attempt, shell=True, pass_fds=[9]).returncode != 0)
    """
    sandbox = each_user.run("create", "--workspace", ".", "--policy", "off").stdout.strip()
    with each_user.popen("exec", sandbox, "--", "./again", stdin=subprocess.PIPE) as held:
        probe = ["exec", sandbox, "--", "python3", "-c", textwrap.dedent(script)]
        said = eventually(lambda: each_user.run(*probe).stdout)
        held.kill()
    assert said.split() == ["True"] * 3


def test_host_sockets_are_out_of_reach(each_user):
    abstract = "\0" + secrets.token_hex(8)
    # A toolchain's folder is shown, but a socket in it must lead nowhere.
    put(each_user, "home/.pyenv/bin/tool", "", 0o755)
    put(each_user, "home/bin/tool", "", 0o755)
    files = [str(each_user.user_home / name) for name in (".pyenv/s", "bin/s", "s")]
    listeners = [socket.create_server(("127.0.0.1", 0))]
    for address in (abstract, *files):
        listeners.append(socket.socket(socket.AF_UNIX))
        listeners[-1].bind(address)
        listeners[-1].listen()
    each_user.own(each_user.user_home)
    path = f"{each_user.user_home}/.pyenv/bin:{each_user.user_home}/bin:{each_user.env['PATH']}"
    script = f"""
        import socket
        print(socket.socket().connect_ex({listeners[0].getsockname()!r}) == 0)
        for address in {[abstract, *files]!r}:
            print(socket.socket(socket.AF_UNIX).connect_ex(address) == 0)
    """
    assert python(each_user, script, env={"PATH": path}).split() == ["False"] * 5


def test_its_own_loopback_works(each_user):
    script = """
        import socket
        server = socket.create_server(("localhost", 8080))
        socket.create_connection(("localhost", 8080)).send(b"hi")
        print(server.accept()[0].recv(2).decode())
    """
    assert python(each_user, script) == "hi\n"


def test_no_descriptor_leaks_in(each_user):
    with open(put(each_user, "home/secret", "stand-in")) as leaked:
        seen = sh(each_user, "exec ls /proc/self/fd", pass_fds=[leaked.fileno()])
    assert seen.split() == ["0", "1", "2", "3"]


def test_the_guest_cannot_be_read_or_killed(each_user):
    script = """
        for path in environ mem fd/0 exe root/etc/passwd; do
            head -c1 /proc/1/$path >/dev/null 2>&1 && echo read $path
        done
        kill -KILL 1; kill -STOP 1; kill -TERM 1
        echo alive
    """
    assert sh(each_user, script) == "alive\n"


def test_writes_outside_the_workspace_stay_inside(each_user):
    name = f"belljar-test-{secrets.token_hex(8)}"
    script = f"""
        # Nothing is written unless the folder is a copy-on-write view.
        for folder in / /etc /usr/local/bin; do
            test "$(stat -fc %T $folder)" = overlayfs
            echo x > $folder/{name}
        done
        echo x > {each_user.projects}/{name}
    """
    sh(each_user, script)
    for folder in ("/", "/etc", "/usr/local/bin", each_user.projects):
        assert not (Path(folder) / name).exists()
    assert sh(each_user, f"cat /usr/local/bin/{name}") == "x\n"


def test_workspace_files_keep_their_owner(each_user):
    sh(each_user, "mkdir d; echo x > d/f; chown 0 d/f 2>/dev/null || true")
    for name in ("d", "d/f"):
        found = (each_user.workspace / name).stat()
        assert (found.st_uid, found.st_gid) == (each_user.uid, each_user.gid)


def test_the_users_umask_holds_inside(each_user):
    sh(each_user, "touch private", umask=0o077)
    assert (each_user.workspace / "private").stat().st_mode & 0o777 == 0o600


def test_files_belong_to_the_folders_owner_whoever_starts_it(install):
    theirs, ours = install(ordinary=True), install()
    sh(ours, "echo x > f", cwd=theirs.workspace)
    assert (theirs.workspace / "f").stat().st_uid == theirs.uid


def test_no_file_gains_setuid_setgid_or_capabilities(each_user):
    script = (
        SYSCALL
        + """
    import struct, subprocess
    def attempt(action):
        try:
            action()
        except OSError:
            pass
    for bit in (0o4000, 0o2000):
        open("f", "w").close()
        attempt(lambda: os.chmod("f", 0o755 | bit))
        attempt(lambda: os.fchmod(os.open("f", os.O_RDONLY), 0o755 | bit))
        attempt(lambda: os.open(f"created{bit}", os.O_CREAT, 0o755 | bit))
        attempt(lambda: os.mknod(f"node{bit}", 0o100755 | bit))
        attempt(lambda: os.link(
            f"/proc/self/fd/{os.open('.', os.O_TMPFILE | os.O_RDWR, 0o755 | bit)}",
            f"linked{bit}", src_dir_fd=0, follow_symlinks=True))
        call(452, 452, -100, b"f", 0o755 | bit, 0)
        call(437, 437, -100, b"opened", struct.pack("QQQ", os.O_CREAT, 0o755 | bit, 0), 24)
    # An empty set of capabilities, written as root of a nested user namespace.
    code = "import os; os.setxattr('f', 'security.capability', bytes([0, 0, 0, 2] + [0] * 16))"
    subprocess.run(["unshare", "-Ur", "python3", "-c", code], stderr=subprocess.DEVNULL)
    """
    )
    python(each_user, script)
    for path in each_user.workspace.iterdir():
        assert not path.lstat().st_mode & (stat.S_ISUID | stat.S_ISGID), path
    if each_user.uid == 0:
        assert "security.capability" not in os.listxattr(each_user.workspace / "f")


def test_risky_system_calls_are_refused(each_user):
    script = (
        SYSCALL
        + """
    import json, mmap
    def old_getpid():
        if (child := os.fork()) == 0:
            code = mmap.mmap(-1, 8, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
            code.write(bytes.fromhex("b814000000 cd80 c3"))  # mov eax, 20; int 0x80; ret
            address = ctypes.addressof(ctypes.c_char.from_buffer(code))
            os._exit(ctypes.CFUNCTYPE(ctypes.c_int)(address)() > 0)
        # A kernel without that interface kills the child.
        return "ok" if os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1 else "ENOSYS"
    print(json.dumps({
        "keyctl": call(250, 219, -1, 0, 0),
        "io_uring": call(425, 425, 0, 0),
        "bpf": call(321, 280, -1, 0, 0),
        "userfaultfd": call(323, 282, -1),
        "perf_event_open": call(298, 241, 0, 0, 0, 0, -1),
        "32-bit getpid": old_getpid() if platform.machine() == "x86_64" else "ENOSYS",
        "vsock": call(41, 198, 40, 1, 0),
        "TIOCSTI": call(16, 29, -1, 0x5412, 0),
    }))
    """
    )
    assert json.loads(python(each_user, script)) == {
        "keyctl": "ENOSYS",
        "io_uring": "ENOSYS",
        "bpf": "EPERM",
        "userfaultfd": "EPERM",
        "perf_event_open": "EPERM",
        "32-bit getpid": "ENOSYS",
        "vsock": "EAFNOSUPPORT",
        "TIOCSTI": "EPERM",
    }


def test_a_read_only_mount_holds_in_a_nested_namespace(each_user):
    data = put(each_user, "data/f", "before")
    script = """
        unshare -Urm sh -c 'echo nested; mount -o remount,rw,bind /data; echo after > /data/f' \
            2>/dev/null || true
    """
    assert sh(each_user, script, "--mount", f"{data.parent}:/data") == "nested\n"
    assert data.read_text() == "before"


def test_bubblewrap_nests(each_user):
    nested = "bwrap --ro-bind / / --dev /dev --proc /proc --unshare-all echo nested"
    assert sh(each_user, nested) == "nested\n"


def test_a_link_left_in_its_files_cannot_lead_a_mount_outside(each_user):
    outside, data = each_user.mkdir("outside"), each_user.mkdir("data")
    sh(each_user, f"ln -s {outside} ~/link")
    each_user.run("run", "--mount", f"{data}:/home/agent/link/made", "--", "true")
    assert list(outside.iterdir()) == []


def test_a_stored_mount_that_became_a_link_is_refused(each_user):
    secret = put(each_user, "secret/f", "stand-in")
    source = each_user.mkdir("projects/main/data")
    sandbox = each_user.run("create", "--mount", f"{source}:/data").stdout.strip()
    each_user.run("stop", sandbox)
    source.rmdir()
    source.symlink_to(secret.parent)
    assert str(source) in refusal(each_user, "exec", sandbox, "cat", "/data/f")


@pytest.mark.parametrize("folder", ["home", "belljar", "belljar/volumes", "."])
def test_folders_that_hold_home_or_state_are_refused(each_user, folder):
    each_user.mkdir("belljar/volumes")
    path = each_user.folder / folder
    link = each_user.projects / "link"
    link.symlink_to(path)
    assert "may not see" in refusal(each_user, "run", "true", cwd=path)
    assert "may not see" in refusal(each_user, "run", "--mount", f"{link}:/m", "true")


def test_a_settings_folder_apart_from_the_state_is_refused_too(belljar):
    settings = belljar.mkdir("settings/belljar")
    env = {"BELLJAR_HOME": None, "XDG_CONFIG_HOME": str(settings.parent)}
    for path in (settings, settings.parent):
        assert "may not see" in refusal(belljar, "run", "true", cwd=path, env=env)


def test_the_state_is_private(each_user):
    sh(each_user, "true")
    assert stat.S_IMODE(each_user.home.stat().st_mode) == 0o700


def test_without_user_namespaces_nothing_runs(install):
    belljar = install(ordinary=True)
    # The limit is that of a user namespace made here, not the machine's.
    script = "echo 1 > /proc/sys/user/max_user_namespaces;"
    script += 'exec unshare -U --map-user=7 --map-group=7 "$@"'
    command = ["unshare", "-Ur", "sh", "-c", script, "-", belljar.binary, "run", "touch", "ran"]
    result = subprocess.run(command, capture_output=True, **belljar.process_options())
    assert result.returncode == 125
    assert "cannot create namespaces" in result.stderr
    assert "Remedy:" in result.stderr
    assert not (belljar.workspace / "ran").exists()


def test_sandboxes_share_nothing(server):
    with server.create(policy="off") as one, server.create() as other:
        one.sh("touch f ~/f /tmp/f /f; setsid sleep 600 >/dev/null 2>&1 &")
        assert other.sh("ls f ~/f /tmp/f /f 2>/dev/null; pgrep -x sleep; true") == ""
