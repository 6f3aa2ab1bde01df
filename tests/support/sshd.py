"""A real OpenSSH server on loopback, with its own keys, config and home folder."""

import contextlib
import getpass
import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin:/usr/local/sbin")
NO_SSHD = "needs OpenSSH's server: `sudo apt-get install openssh-server`"
RLTUI = Path(sys.executable).with_name("rltui")


def make_key(path, passphrase=""):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", passphrase, "-f", path], check=True)
    return Path(f"{path}.pub").read_text()


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still waiting for {condition} after {seconds} s"
        time.sleep(0.05)
    return result


class SshServer:
    """`box` reaches it, given RLTUI_SSH=`command`. Its paths hold spaces, quotes and brackets on purpose."""

    def __init__(self, folder):
        self.folder = folder
        self.home = folder / "their home"
        self.rltui_home = self.home / "it's [rltui]"
        self.runs = self.rltui_home / "runs"
        self.program = self.home / ".local/bin/rltui"
        self.program.parent.mkdir(parents=True)
        self.program.symlink_to(RLTUI)
        (self.home / ".profile").write_text("PATH=/usr/bin:/bin\n")
        self.banner = folder / "banner"
        self.banner.touch()
        self.authorized_keys = folder / "authorized_keys"
        self.authorized_keys.write_text(make_key(folder / "key"))
        self.known_hosts = folder / "known_hosts"
        self.known_hosts.write_text(f"box {make_key(folder / 'host_key')}")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.config = folder / "ssh_config"
        self.config.touch()
        self.add_alias("box")
        self.command = shlex.join(["ssh", "-F", str(self.config)])
        self._start()

    def add_alias(self, alias, port=None, key="key", extra=""):
        with self.config.open("a") as config:
            config.write(
                f"Host {alias}\n HostName 127.0.0.1\n Port {port or self.port}\n User {getpass.getuser()}\n"
                f' UserKnownHostsFile "{self.known_hosts}"\n GlobalKnownHostsFile /dev/null\n'
                f' IdentityFile "{self.folder / key}"\n IdentitiesOnly yes\n IdentityAgent none\n'
                f" HostKeyAlias box\n KexAlgorithms curve25519-sha256\n {extra}\n"
            )

    def install_wrapper(self, script):
        """Puts a shell script in rltui's place; "$RLTUI" in it is the real one."""
        self.program.unlink()
        self.program.write_text(f"#!/bin/sh\nRLTUI={shlex.quote(str(RLTUI))}\n{script}\n")
        self.program.chmod(0o755)

    def servers(self):
        """The `rltui serve` processes that this sshd started."""
        return [
            each for each in psutil.Process(self._sshd.pid).children(True) if _words(each)[-1:] == ["serve"]
        ]

    def commands(self):
        """Every rltui command on the host, even one whose connection has gone."""
        return [each for each in psutil.process_iter() if str(self.program) in _words(each)]

    def clients(self, parent=None):
        """The ssh processes of this test, or of one of its commands."""
        start = shlex.split(self.command)
        return [each for each in psutil.Process(parent).children(True) if _words(each)[:3] == start]

    def close(self):
        for process in psutil.Process(self._sshd.pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                process.kill()
        self._sshd.terminate()
        self._sshd.wait()

    def _start(self):
        if os.getuid() == 0:
            os.makedirs("/run/sshd", mode=0o755, exist_ok=True)  # the service's start-up would make it
        environment = {"HOME": self.home, "RLTUI_HOME": self.rltui_home, "PATH": "/usr/bin:/bin"}
        environment |= {"RLTUI_CACHE": os.environ["RLTUI_CACHE"], "HF_HUB_OFFLINE": 1}
        variables = " ".join(f'"{name}={value}"' for name, value in environment.items())
        config, log = self.folder / "sshd_config", self.folder / "sshd.log"
        config.write_text(
            f'ListenAddress 127.0.0.1:{self.port}\nHostKey "{self.folder / "host_key"}"\nPidFile none\n'
            f'AuthorizedKeysFile "{self.authorized_keys}"\nBanner "{self.banner}"\nSetEnv {variables}\n'
            "StrictModes no\nUsePAM no\nPermitUserRC no\nPrintLastLog no\nAcceptEnv *\n"
            "PasswordAuthentication no\nKbdInteractiveAuthentication no\n"
        )
        log.touch()
        self._sshd = subprocess.Popen([SSHD, "-D", "-f", config, "-E", log], stdin=subprocess.DEVNULL)
        wait_for(lambda: "Server listening" in log.read_text() or self._sshd.poll() is not None)
        assert self._sshd.poll() is None, log.read_text()


def _words(process):
    try:
        return process.cmdline()
    except psutil.Error:
        return []
