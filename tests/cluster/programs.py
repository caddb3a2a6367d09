"""A real PostgreSQL and a real nginx, each on loopback and in a folder of its own."""

import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psycopg

OPERATIONS = Path(__file__).parents[2] / "docs/operations.md"


def program(name: str) -> str | None:
    """Debian keeps these out of PATH."""
    folders = [*map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)), "/usr/sbin"]
    return shutil.which(name, path=os.pathsep.join([*folders, os.environ["PATH"]]))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as bound:
        return int(bound.getsockname()[1])


class Postgres:
    def __init__(self, folder: Path) -> None:
        self.port = free_port()
        self._folder = folder
        self._as: dict[str, Any] = {"cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL does not run as root.
            shutil.chown(folder, "nobody")
            self._as["user"] = "nobody"
        options = ["--auth=trust", "--username=tester", "--encoding=UTF8", "--no-locale", "--no-sync"]
        subprocess.run([str(program("initdb")), *options, "data"], check=True, capture_output=True, **self._as)

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://tester@127.0.0.1:{self.port}/{database}"

    def execute(self, statement: str) -> list[Any]:
        with psycopg.connect(self.url(), autocommit=True) as db:
            cursor = db.execute(statement.encode())
            return cursor.fetchall() if cursor.description else []

    def start(self) -> None:
        command = [str(program("postgres")), "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        with (self._folder / "log").open("ab") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, **self._as)
        while True:
            try:
                psycopg.connect(self.url()).close()
                return
            except psycopg.OperationalError:
                assert self._process.poll() is None, (self._folder / "log").read_text()
                time.sleep(0.02)

    def stop(self) -> None:
        """At once and with no checkpoint, so that the next start recovers as from a crash."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()


@contextmanager
def postgres() -> Iterator[Postgres]:
    with tempfile.TemporaryDirectory(prefix="agentstream-pg-") as folder:
        server = Postgres(Path(folder))
        server.start()
        try:
            yield server
        finally:
            server.stop()


@contextmanager
def nginx(ports: Sequence[int]) -> Iterator[int]:
    """Runs the configuration in docs/operations.md, without TLS, in front of those ports. Gives its own port."""
    (site,) = re.findall(r"```nginx\n(.*?)```", OPERATIONS.read_text(encoding="utf-8"), re.DOTALL)
    port, upstream = free_port(), iter(ports)
    site = re.sub(r"server 10\.[\d.]+:7878", lambda _: f"server 127.0.0.1:{next(upstream)}", site)
    site = re.sub(r"ssl_certificate.*", "", site).replace("listen 443 ssl", f"listen 127.0.0.1:{port}")
    with tempfile.TemporaryDirectory(prefix="agentstream-nginx-") as folder:
        temporary = "".join(
            f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        main = f"daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {temporary} {site} }}"
        Path(folder, "conf").write_text(main, encoding="utf-8")
        with subprocess.Popen([str(program("nginx")), "-p", folder, "-c", "conf", "-e", "log"]) as process:
            try:
                while not Path(folder, "pid").exists():  # Written once it listens.
                    assert process.poll() is None, Path(folder, "log").read_text()
                    time.sleep(0.01)
                yield port
            finally:
                process.kill()
