"""Runs the code blocks of a page of the manual, in their order, as a reader in a clone would.

- A block whose first line is a comment with a file's name is saved as that file.
- The other Python blocks of a page share one namespace.
- Each line of a shell block runs in Bash. A provider's runs in the background until its block ends.
- A long job gets more flags, which shorten it. pip only pretends to install, and every address is loopback.
"""

import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

from remote.wire import until
from toys import ROOT

BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
FILE_NAME = re.compile(r"# (\w+\.(?:py|yml))\n")
PROVIDER = re.compile(r"gym-encrypt serve |python provider\.py")
PORT = re.compile(r"\b(8765|740\d)\b")
HOSTS = {"0.0.0.0": "127.0.0.1", "provider.example": "localhost"}

ONE_GENERATION = "--generations 1 --population 4 --episodes 2 --validation-episodes 2"
FEW_STEPS = "--steps 400 --validation-episodes 2 --units 32"
# The first pattern that a command matches gives its flags.
SHORTER = {
    r"gym-encrypt train .*--method q": FEW_STEPS,
    r"gym-encrypt train ": ONE_GENERATION,
    r"gym-encrypt serve .*--train": f"--owners 1 {ONE_GENERATION}",
    r"gym-encrypt audit .*--policy": "--queries 10 --episodes 20 --source play",
    r"gym-encrypt audit ": "--steps 400",
    r"gym-encrypt bench ": "--repeats 1",
    r"examples/serve_your_agent": "--steps 100 --episodes 1",
    r"examples/fleet_mountain_car": "--secure-seeds 0",
    r"examples/reproduce .*--list": "",
    r"examples/reproduce .*--csv": "--only 5x5-fixed/ecb --no-run",
    r"examples/reproduce": "--only 8x8-random/ecb --seeds 1 --steps 80 --jobs 1",
    r"scripts/test": "--version",
}
# An owner's flags follow from its provider's command.
SHORTER_CONNECTION = {r"--method q": FEW_STEPS, r"\.bin": "--episodes 1"}
PRETEND = {"PIP_DRY_RUN": "1", "PIP_NO_INDEX": "1", "PIP_NO_DEPS": "1", "PIP_NO_BUILD_ISOLATION": "0"}


def blocks_of(text):
    """The language and the code of each block."""
    return BLOCK.findall(text)


def flags_for(command, table):
    return next((flags for pattern, flags in table.items() if re.search(pattern, command)), "")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


def is_listening(port):
    with contextlib.suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", int(port))):
        return True
    return False


def clone_into(folder):
    for name in "src", "docs", "examples", "benchmarks", "scripts":
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, folder)
    (folder / ".venv").symlink_to(sys.prefix)


class Reader:
    """Follows a page in the current folder."""

    def __init__(self):
        self.names = {"__name__": "manual"}
        self.ports = {"8765": free_port()}
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.environment = {**os.environ, **PRETEND, "PATH": path, "VENV": ".venv"}

    def follow(self, text):
        for language, printed in blocks_of(text):
            code = self.localised(printed)
            if name := FILE_NAME.match(code):
                Path(name[1]).write_text(code, encoding="utf-8")
            elif language == "python":
                exec(compile(code, "manual", "exec"), self.names)
            elif language == "sh":
                self.run_lines(code)
            elif language != "text":
                raise NotImplementedError(f"Nothing runs this block:\n{code}")

    def localised(self, code):
        for host, local_host in HOSTS.items():
            code = code.replace(host, local_host)
        return PORT.sub(lambda port: self.ports.setdefault(port[0], free_port()), code)

    def run_lines(self, code):
        provider = ""
        with contextlib.ExitStack() as running:
            for line in code.replace("\\\n", "").splitlines():
                command = re.sub(r" +# .*", "", line)
                flags = flags_for(command, SHORTER)
                if command.startswith("gym-encrypt connect"):
                    flags = flags_for(provider, SHORTER_CONNECTION)
                if command.startswith("gym-encrypt serve"):
                    flags += f" --port {self.ports['8765']}"
                process = running.enter_context(self.started(f"{command} {flags}"))
                if PROVIDER.match(command):
                    provider = command
                    self.await_provider(process)
                elif process.wait():
                    raise subprocess.CalledProcessError(process.returncode, command)

    def await_provider(self, process):
        until(lambda: process.poll() is not None or is_listening(self.ports["8765"]))
        if process.returncode is not None:
            raise subprocess.CalledProcessError(process.returncode, process.args)

    @contextlib.contextmanager
    def started(self, command):
        with subprocess.Popen(["bash", "-c", command], env=self.environment, process_group=0) as process:
            try:
                yield process
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
