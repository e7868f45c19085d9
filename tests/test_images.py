"""Native sandboxes from an image, and their `sudo`. Those that need Debian are in tests/slow."""

import json
import stat
import tarfile

import pytest

from conformance import Conformance, NetworkConformance
from oci import ImagePlace, busybox, entry, link, load
from test_gate import events, policy

NAME = "localhost/test/small:1"
ACCOUNTS = (
    "root:x:0:0::/root:/bin/sh\nnode:x:1000:1000::/home/node:/bin/sh\ndb:x:70:71::/srv:/bin/sh\n"
)


@pytest.fixture
def user(each_user):
    image = busybox(
        entry("etc/passwd", ACCOUNTS),
        entry("etc/profile", "PATH=/bin"),
        entry("opt/tool/bin/greet", "#!/bin/sh\necho $GREETING"),
        entry("opt/tool/share/deep/file", "from the image"),
        entry("usr/lib/library"),
        link("libs", "usr/lib"),
        link("workspace", "/opt"),
        entry("sbin/apk", "#!/bin/sh\nid -u"),
        entry("etc/closed", "closed", mode=0),
        entry("srv", kind=tarfile.DIRTYPE),
        env=["PATH=/opt/tool/bin:/usr/local/bin:/sbin:/bin", "GREETING=hello", "HOME=/root"],
    )
    assert load(each_user, image.saved(NAME)).returncode == 0
    return each_user


def sh(belljar, script, *options, image=NAME):
    done = belljar.run("run", "--image", image, *options, "--", "sh", "-ec", script)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_image_replaces_the_hosts_system(user):
    script = "greet; sh -lc greet; whoami; echo $HOME $LANG; pwd -P; ls /usr/bin; echo made >file"
    seen = user.run("run", "--image", NAME, "--", "sh", "-ec", script, env={"LANG": "fr_FR.UTF-8"})
    expected = ["hello", "hello", "agent", "/home/agent", "C.UTF-8", "/workspace", "env"]
    assert seen.stdout.split() == expected, seen.stderr
    assert (user.workspace / "file").stat().st_uid == user.uid
    assert sh(user, "greet", "--env", "GREETING=mine") == "mine\n"
    data = user.mkdir("data")
    assert sh(user, "ls /libs", "--mount", f"{data}:/libs/data").split() == ["data", "library"]


@pytest.mark.unjudged
def test_runs_keep_packages_for_each_project_and_image(user):
    load(user, busybox().saved("localhost/test/other:1"))
    look = "cat /opt/added ~/own 2>/dev/null || true"
    sh(user, "echo a >/opt/added; echo b >~/own")
    assert sh(user, look) == "a\nb\n"
    assert sh(user, look, "--draft") == "a\nb\n"
    assert sh(user, look, image="localhost/test/other:1") == ""
    assert user.run("run", "--", "sh", "-c", look).stdout == ""
    elsewhere = user.mkdir("projects/other")
    assert user.run("run", "--image", NAME, "--", "sh", "-c", look, cwd=elsewhere).stdout == ""
    assert sh(user, look, "--fresh") == ""

    user.run("image", "rm", NAME)
    assert "packages for an image that is gone" in user.run("gc").stdout


@pytest.mark.unjudged
def test_changes_last_and_pass_to_forks_and_templates(user):
    server = user.serve()
    sandbox = server.create(image=NAME)
    change = "sudo sh -c 'echo kept >/etc/added; rm /opt/tool/bin/greet'"
    assert user.run("exec", sandbox.id, "--", "sh", "-c", change).returncode == 0
    sandbox.stop()
    assert user.run("template", "save", sandbox.id, "prepared").returncode == 0
    fork = user.run("fork", sandbox.id).stdout.strip()
    user.run("image", "rm", NAME)
    look = ["--", "sh", "-c", "cat /etc/added; ls /opt/tool/bin"]
    for id in [sandbox.id, fork]:
        assert user.run("exec", id, *look).stdout == "kept\n"
        assert user.run("rm", id).returncode == 0
    user.run("gc")
    assert user.run("run", "--template", "prepared", *look).stdout == "kept\n"
    other = user.run("create", "--template", "prepared", "--image", "localhost/other")
    assert f"the template was made on {NAME}" in other.stderr
    [image] = json.loads(user.run("image", "ls", "--json").stdout)
    assert image["used_by"] == ["template prepared"]


@pytest.mark.unjudged
def test_sudo_is_root_in_the_sandbox(user):
    script = """
        sudo id -u; sudo -n sudo whoami; apk; sudo -u db sh -c 'id -u; id -g; echo $HOME'
        sudo sudo -u agent id -u; sudo A=b sh -c 'echo $A $HOME $SUDO_USER $GREETING'
        sudo -E sh -c 'echo $HOME'; sudo -i pwd; sudo -s echo '$USER' '$(id) "`'
        echo in | sudo -S cat
        cat /etc/closed 2>/dev/null || sudo cat /etc/closed
        sudo chown 70:71 /etc/closed; sudo start-stop-daemon -S -c db -n absent -a /bin/true
        sudo -v
        sudo sh -c 'exit 7' || echo " $?"
    """
    assert sh(user, script).splitlines() == [
        *["0", "root", "0", "70", "71", "/srv", "1000", "b /root agent hello"],
        *["/home/agent", "/root", 'root $(id) "`', "in", "closed 7"],
    ]
    for words, reason in [
        (["missing"], "missing: command not found"),
        (["-u", "absent", "true"], "unknown user absent"),
        (["--chroot=/", "true"], "--chroot=/ is not supported"),
    ]:
        failed = user.run("run", "--image", NAME, "--", "sudo", *words)
        assert failed.returncode == 1 and reason in failed.stderr


def test_the_file_api_has_sudo(user):
    files = user.serve().create(image=NAME).sdk.file
    assert not files.read_file(file="/etc/closed").success
    assert files.write_file(file="/etc/closed", content="!", append=True, sudo=True).success
    assert files.read_file(file="/etc/closed", sudo=True).data.content == "closed!"


@pytest.mark.unjudged
def test_the_images_folders_are_renamed_and_set_id_bits_dropped(user):
    script = """
        inode() { stat -c %i $1; }; cd /opt/tool
        echo >share/new; before=$(inode share/new)
        mv share moved; [ $before = $(inode moved/new) ]; cat moved/deep/file; echo; ls
        sudo chmod 6711 bin/greet moved; stat -c %a bin/greet moved
    """
    assert sh(user, script).splitlines() == ["from the image", "bin", "moved", "711", "711"]
    [original] = user.home.glob("images/ready/*/files/opt/tool")
    assert (original / "share/deep/file").exists()
    assert stat.S_IMODE((original / "bin/greet").stat().st_mode) == 0o755


def test_sudo_gains_nothing_outside(user):
    data, rules = user.mkdir("data"), user.folder / "policy.json"
    rules.write_text(json.dumps({"extends": "off", "hide": ["private"]}))
    (user.workspace / "private").write_text("hidden")
    user.own(user.workspace)
    attempts = [
        "cat private",
        "umount private",
        "unshare -m sh -c 'umount private; cat private'",
        "unshare -m sh -c 'mount --bind /workspace /srv && cat /srv/private'",
        "unshare -m sh -c 'mount -o remount,bind,rw /data; touch /data/file'",
        "unshare -m sh -c 'mount -o remount,bind,rw /.belljar/sudo; chmod 700 /.belljar/sudo'",
        "cat /proc/1/environ",
        "ls /proc/1/fd/0/ /proc/1/root/",
        "ip link set lo down",
        "hostname other",
        "mknod /opt/null c 1 3",
        "chmod u+s file",
        "chmod g+s /opt/leads-to-file",
        "chmod u+s /proc/self/cwd/file",
        "chmod u+s ~agent/file",
    ]
    setup = "touch file ~/file; ln -s /workspace/file /opt/leads-to-file; sudo unshare -m true\n"
    tries = "".join(
        f"if sudo {it} >/dev/null; then echo {at}; fi\n" for at, it in enumerate(attempts)
    )
    script = setup + tries + "sudo kill -9 1; sudo chown 5:5 file; sudo touch by-root"
    assert sh(user, script, "--policy", rules, "--mount", f"{data}:/data") == ""
    assert not list(data.iterdir())
    for name in ["file", "by-root"]:
        found = (user.workspace / name).stat()
        assert (found.st_uid, found.st_gid, found.st_mode & 0o6000) == (user.uid, user.gid, 0)


def test_what_sudo_runs_is_judged_and_recorded(user):
    sandbox = user.serve().create(image=NAME, policy=policy("deny"))
    disguised = "sudo $(echo ctouch | cut -c2-) file"
    refused = user.run("exec", sandbox.id, "--", "sh", "-c", disguised)
    assert refused.returncode == 126 and "Not that." in refused.stderr
    inner = f"sudo sh -c '{disguised.removeprefix('sudo ')}'"
    assert "Not that." in user.run("exec", sandbox.id, "--", "sh", "-c", inner).stderr
    denied = [it["argv"] for it in events(sandbox, "process") if it["verdict"] == "deny"]
    assert denied == [["touch", "file"]] * 2


def test_a_policy_is_tried_against_the_log_with_the_image_in_mind(belljar):
    load(belljar, busybox().saved(NAME))
    sandbox = belljar.serve().create(image=NAME)
    script = "echo x | sudo tee /etc/added; sudo mkdir -p /var/cache/a; sudo rm -r /var/cache/a"
    assert belljar.run("exec", sandbox.id, "--", "sh", "-ec", script).returncode == 0
    tried = belljar.run("policy", "test", "--against-log", "--all")
    assert tried.stdout.startswith("0 of "), tried.stdout


def test_the_default_policy_lets_the_image_be_changed(user):
    sh(user, "echo x | sudo tee /etc/added; sudo mkdir -p /var/cache/a; sudo rm -r /var/cache/a")
    for words in [["rm", "-r", "/opt/tool"], ["tee", "/home/agent/.profile"]]:
        assert user.run("run", "--image", NAME, "--", "sudo", *words).returncode == 126
    assert user.run("run", "--", "tee", "/etc/added").returncode == 126


def test_the_default_policy_spares_a_mount_among_the_images_folders(user):
    data = user.mkdir("data")
    (data / "keep").write_text("kept")
    user.own(data)
    disguised = "$(echo crm | cut -c2-) -rf /srv/apps"
    options = ["--image", NAME, "--mount", f"{data}:/srv/apps/data:rw"]
    assert user.run("run", *options, "--", "sh", "-c", disguised).returncode == 126
    assert (data / "keep").exists()


def test_an_images_links_lead_no_mount_or_file_into_the_workspace(belljar):
    options = ["--image", NAME, "--mount", f"{belljar.mkdir('data')}:/mnt/a/data"]
    for path, target in [
        ("mnt/a", "/workspace"),
        ("mnt/a/data", "/home"),
        ("var/opt", "/workspace"),
    ]:
        load(belljar, busybox(link(path, target)).saved(NAME))
        refused = belljar.run("run", *options, "--", "true")
        assert f"/{path} is a link in the image" in refused.stderr
    load(belljar, busybox(link("usr/local", "/workspace")).saved(NAME))
    assert belljar.run("run", *options, "--", "true").returncode == 0
    assert not list(belljar.workspace.iterdir())


@pytest.fixture(scope="module")
def place():
    with ImagePlace("native", ordinary=True, python=False, curl=False) as place:
        yield place


def test_the_advice_for_a_missing_component_fits_an_image(place):
    with place.create() as sandbox:
        message = sandbox.http.get("/v1/browser/page/snapshot").json()["message"]
    assert "sandbox from an image does not see that, and needs an image that has it" in message


class TestBusybox(NetworkConformance, Conformance):
    pass
