"""Real OpenSSH servers on loopback, each with its own configuration, keys and home folder in a temporary folder.

They log in as USER, an account with no password and no home of its own, which is made once and then stays.
"""

import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from trtstudio.core.jobs import Failure
from trtstudio.executors.remote.prompts import YES
from trtstudio.executors.remote.server import Server
from trtstudio.executors.remote.supervisor import RemoteSupervisor
from trtstudio.store.computers import Computer

USER = "trtstudio-test"
SSHD = "/usr/sbin/sshd"
WHEELS = Path("/var/cache/trtstudio-test")  # uv's cache, so that only the first set-up downloads


def _run(*command, **more):
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True, **more).stdout


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def new_key(file):
    file.unlink(missing_ok=True)
    _run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", file)


class SshServer:
    """`config` knows it as "direct", and as "behind", which goes through "jump". All know its host key."""

    def __init__(self, folder, stack, environment, slurm, prefix, first_lines):
        self.folder, self.home, self.port, self._stack = folder, folder / "home", _free_port(), stack
        self.root = self.home / ".local/share/trtstudio-server"
        self.config, self.known_hosts = folder / "ssh config", folder / "known_hosts"
        self.home.mkdir(0o700)
        shutil.chown(self.home, USER)
        for name in ("host_key", "user_key"):
            new_key(folder / name)
        self.fingerprint = _run("ssh-keygen", "-lf", folder / "host_key.pub").split()[1]
        self.known_hosts.write_text(f"[127.0.0.1]:{self.port} {(folder / 'host_key.pub').read_text()}")
        (folder / "user_key.pub").chmod(0o644)
        variables = {"HOME": self.home, "UV_CACHE_DIR": WHEELS, "CUDA_VISIBLE_DEVICES": "-1"}
        variables |= {name: value for name, value in os.environ.items() if name.startswith(("UV_DEFAULT_", "SSL_"))}
        if not slurm:  # this machine may have Slurm's programs, for other tests
            (programs := folder / "bin").mkdir()
            for program in Path("/usr/bin").iterdir():
                if program.name != "sbatch":
                    (programs / program.name).symlink_to(program)
            variables["PATH"] = programs
            (self.home / ".profile").write_text(f"PATH={programs}\n")
        settings = " ".join(f'"{name}={value}"' for name, value in (variables | environment).items())
        (folder / "sshd_config").write_text(
            f"{first_lines}\nListenAddress 127.0.0.1:{self.port}\nHostKey {folder}/host_key\nPidFile none\nUsePAM no\n"
            f"AuthorizedKeysFile {folder}/user_key.pub\nStrictModes no\nAllowUsers {USER}*\nPermitRootLogin no\n"
            f"PermitOpen 127.0.0.1:{self.port}\nMaxStartups 100\nSetEnv {settings}\n"
        )
        self.config.write_text(
            "Host behind\n ProxyJump jump\n"
            "Host by-password\n PubkeyAuthentication no\n"
            f"Host *\n HostName 127.0.0.1\n Port {self.port}\n User {USER}\n IdentityFile {folder}/user_key\n"
            f" IdentitiesOnly yes\n IdentityAgent none\n UserKnownHostsFile {self.known_hosts}\n"
            " GlobalKnownHostsFile /dev/null\n"
        )
        log = folder / "sshd.log"
        log.touch()
        self.process = subprocess.Popen([*prefix, SSHD, "-D", "-f", folder / "sshd_config", "-E", log])
        stack.callback(self._stop)
        while "listening" not in log.read_text():
            assert self.process.poll() is None, log.read_text()
            time.sleep(0.02)

    def computer(self, address="direct", name="lab", **more):
        return Computer(name, address, self.config, **more)

    def open(self, address="direct", ask=lambda prompt: YES if prompt.kind == "host_key" else None):
        return self._stack.enter_context(contextlib.closing(Server(self.computer(address), ask)))

    def account(self, shell="/bin/bash"):
        """Another name for USER, until the server stops: that name, and its password, for NAME@by-password."""
        name, password = f"{USER}-{secrets.token_hex(4)}", f"p {secrets.token_hex(8)} '$x"
        _run(
            "useradd", "-M", "-N", "-o", "-u", _run("id", "-u", USER).strip(), "-g", USER, "-s", shell, "-d", "/", name
        )
        self._stack.callback(_run, "userdel", "--force", name)
        _run("chpasswd", "--crypt-method", "SHA512", input=f"{name}:{password}\n")
        return name, password

    def cut(self):
        """End every connection, with no goodbye."""
        for process in psutil.Process(self.process.pid).children(True) if self.process.poll() is None else ():
            with contextlib.suppress(psutil.Error):
                if process.name().startswith("sshd"):
                    process.kill()

    def processes(self, naming=""):
        """Those that were started through this server and still run, with `naming` in their command."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                is_ours = process.username().startswith(USER) and process.environ().get("HOME") == str(self.home)
                if is_ours and naming in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def _stop(self):
        self.cut()
        self.process.terminate()
        self.process.wait()
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                process.kill()


@contextlib.contextmanager
def ssh_server(environment=None, slurm=False, prefix=(), first_lines=""):
    """`environment` is set for each login, and `prefix` is a command that starts sshd, such as nsenter.

    `first_lines` overrule the rest of sshd_config.
    """
    if not (Path(SSHD).exists() and shutil.which("ssh") and os.geteuid() == 0):
        pytest.skip("needs root, and Debian's openssh-server")
    import fcntl

    Path("/run/sshd").mkdir(exist_ok=True)
    with Path("/run/sshd.trtstudio-test.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if subprocess.run(["id", USER], capture_output=True).returncode:
            _run("useradd", "-M", "-U", "-d", "/", "-p", "*", "-s", "/bin/bash", USER)
        WHEELS.mkdir(exist_ok=True)
        shutil.chown(WHEELS, USER)
    with tempfile.TemporaryDirectory(prefix="sshd-") as folder, contextlib.ExitStack() as stack:
        Path(folder).chmod(0o755)  # pytest's own folders are closed to other users
        yield SshServer(Path(folder), stack, environment or {}, slurm, prefix, first_lines)


def run_there(job, server, on_event=lambda event: None):
    """The job's result. A Failure fails the test, with its log."""
    outcome = RemoteSupervisor(job, on_event, server).run()
    assert not isinstance(outcome, Failure), f"{outcome.message}\n{outcome.log.read_text()}"
    return outcome


def wait_until(condition, seconds=60):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.05)
