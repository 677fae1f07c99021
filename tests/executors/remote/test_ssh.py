import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.servers import new_key, ssh_server, wait_until
from trtstudio.core.errors import UserError
from trtstudio.executors.remote.errors import Abandoned, NotReachable
from trtstudio.executors.remote.prompts import YES, read_prompt
from trtstudio.executors.remote.server import Server
from trtstudio.store.computers import Computer, find_computer, forget_computer, keep_computer


@pytest.fixture
def own():
    with ssh_server() as server:
        yield server


def loosen(server, *lines):
    server.config.write_text("\n".join(["StrictHostKeyChecking no", *lines, server.config.read_text()]))


@pytest.mark.parametrize(
    "address", ["-oProxyCommand=x", "me@-x", "-x@host", "a b", "host;id", "$(id)", "me@`id`", "host\n", "", "host:22"]
)
def test_an_address_is_never_an_option_or_a_command(address):
    with pytest.raises(UserError, match="not a computer's address"):
        Computer("lab", address)


def test_computers_are_kept_by_name():
    keep_computer(computer := Computer("gpu-1", "me@uni.org@10.0.0.1", Path("/a b"), launch={"partition": "gpu"}))
    assert find_computer("gpu-1") == computer
    forget_computer("gpu-1")
    with pytest.raises(UserError, match="no computer called 'gpu-1'"):
        find_computer("gpu-1")


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("me@lab's password: ", "password"),
        ("Enter passphrase for key '/home/me/.ssh/id_ed25519': ", "password"),
        ("(me@lab) Verification code: ", "code"),
        ("(me@lab) One-time password (OATH) for `me': ", "code"),
        ("(me@lab) The authenticity of host 'a (b)'\nRSA key fingerprint is SHA256:x.\n", "code"),
    ],
)
def test_a_code_is_told_from_a_password(text, kind):
    assert read_prompt(text, "").kind == kind


@pytest.mark.parametrize("address", ["direct", "behind"])
def test_an_unknown_key_needs_consent_and_a_changed_one_is_refused_however_lax_the_configuration(own, address):
    loosen(own)
    own.known_hosts.write_text("")
    asked = []
    with pytest.raises(Abandoned, match="host key"):
        own.open(address, asked.append).connect()
    assert [(prompt.kind, prompt.fingerprint) for prompt in asked] == [("host_key", own.fingerprint)]
    assert own.known_hosts.read_text() == "" and not own.root.exists()
    own.open(address, lambda _: YES).connect()
    own.open(address, pytest.fail).connect()
    new_key(own.folder / "host_key")
    with pytest.raises(UserError, match=r"has changed.*ssh-keygen"):
        own.open(address, pytest.fail).connect()


def test_a_changed_key_is_refused_where_ssh_itself_remembers_none(own):
    loosen(own, "UserKnownHostsFile /dev/null")
    (first := own.open()).connect()
    with contextlib.closing(Server(first.computer, pytest.fail)) as again:
        again.connect()
    new_key(own.folder / "host_key")
    with pytest.raises(UserError, match="has changed"):
        Server(first.computer, pytest.fail).connect()


def test_a_password_is_asked_once_and_is_in_no_file_argument_or_environment(own):
    name, password = own.account()
    answers = [password, "wrong"]
    server = own.open(f"{name}@by-password", lambda prompt: answers.pop() if prompt.kind == "password" else None)
    first = server.connect()
    own.cut()
    wait_until(lambda: not first.is_alive)
    assert server.list_folder().path == str(own.home) and not answers
    processes = [*psutil.Process().children(recursive=True), *own.processes()]
    for process in processes:
        with contextlib.suppress(psutil.Error):
            assert password not in " ".join([*process.cmdline(), *process.environ().values()])
    files = [*own.home.rglob("*"), own.folder / "sshd.log", *Path(os.environ["TRTSTUDIO_HOME"]).rglob("*")]
    assert processes and not any(password.encode() in file.read_bytes() for file in files if file.is_file())


def test_a_passphrase_is_asked_once_and_a_key_in_the_agent_needs_none(own):
    key, socket, answers = own.folder / "user_key", own.folder / "agent", ["open sésame", "wrong"]
    with subprocess.Popen(["ssh-agent", "-D", "-a", socket], stdout=subprocess.PIPE) as agent:
        try:
            agent.stdout.readline()
            subprocess.run(["ssh-add", "-q", key], env=os.environ | {"SSH_AUTH_SOCK": str(socket)}, check=True)
            subprocess.run(["ssh-keygen", "-q", "-p", "-P", "", "-N", answers[0], "-f", key], check=True)
            server = own.open(ask=lambda prompt: answers.pop() if prompt.kind == "password" else None)
            first = server.connect()
            own.cut()
            wait_until(lambda: not first.is_alive)
            assert server.list_folder().path == str(own.home) and not answers

            loosen(own, f"IdentityAgent {socket}", "ForwardAgent yes")
            assert own.open("behind", pytest.fail).list_folder().path == str(own.home)
            assert (there := own.processes()) and not any("SSH_AUTH_SOCK" in process.environ() for process in there)
        finally:
            agent.terminate()


@pytest.mark.skipif(not shutil.which("oathtool"), reason="needs Debian's oathtool and libpam-oath")
def test_a_one_time_code_is_asked_anew_at_each_login_and_the_password_before_it_is_not(tmp_path):
    seed, users, pam = "5a" * 20, tmp_path / "users.oath", tmp_path / "pam.d"
    codes = subprocess.check_output(["oathtool", "--window=1", seed], text=True).split()
    pam.mkdir()
    (pam / "sshd").write_text(
        f"auth requisite pam_unix.so\nauth required pam_oath.so usersfile={users}\n"
        "account required pam_permit.so\nsession required pam_permit.so\n"
    )
    own_pam = ("unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/pam.d && exec "$@"', pam)
    if subprocess.run([*own_pam, "true"]).returncode:
        pytest.skip("needs a mount namespace, to leave the system's PAM alone")
    with ssh_server(prefix=own_pam, first_lines="UsePAM yes\nAuthenticationMethods keyboard-interactive") as own:
        (name, password), asked = own.account(), []
        users.write_text(f"HOTP {name} - {seed}\n")

        def ask(prompt):
            asked.append(prompt.kind)
            return password if prompt.kind == "password" else codes.pop(0)

        first = (server := own.open(f"{name}@direct", ask)).connect()
        own.cut()
        wait_until(lambda: not first.is_alive)
        assert server.list_folder().path == str(own.home)
    assert asked == ["password", "code", "code"]


def test_a_declined_or_wrong_password_ends_in_a_sentence(own):
    name, _ = own.account()
    with pytest.raises(Abandoned):
        own.open(f"{name}@by-password", lambda _: None).connect()
    assert "Failed" not in (own.folder / "sshd.log").read_text()
    loosen(own, "NumberOfPasswordPrompts 1")
    with pytest.raises(UserError, match="did not let you in"):
        own.open(f"{name}@by-password", lambda _: "wrong").connect()


@pytest.mark.parametrize("shell", ["bash", "tcsh", "dash"])
def test_noisy_login_scripts_and_other_shells_do_no_harm(own, shell):
    if not shutil.which(shell):
        pytest.skip(f"no {shell}")
    for script in (".bashrc", ".cshrc", ".profile"):
        with (own.home / script).open("a") as stream:
            stream.write("""echo '{"size": 5}'; printf 'Welcome, with no end of line'\n""")
    names = ["$(touch x)", "a 'b\" c", "new\nline"]
    for name in names:
        (own.home / name).mkdir()
    listing = own.open(f"{own.account(shutil.which(shell))[0]}@direct").list_folder("~")
    assert [entry.name for entry in listing.entries if entry.is_folder and entry.name != ".local"] == names


def test_what_cannot_be_reached_or_listed_is_named(own):
    with pytest.raises(UserError, match=r"On lab: No such file or directory \(/nowhere\)"):
        own.open().list_folder("/nowhere")
    own.process.terminate()
    own.process.wait()
    with pytest.raises(NotReachable, match="Connection refused"):
        own.open().connect()
