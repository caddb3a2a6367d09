import select
import socket
import threading
from contextlib import contextmanager, suppress


@contextmanager
def cutting(url, after):
    """A relay that drops each connection once it has passed on this many bytes. Gives its URL and its cuts."""
    cuts = []

    def relay():
        while True:
            try:
                near = listener.accept()[0]
            except OSError:
                return
            with near, socket.create_connection(("127.0.0.1", url.rpartition(":")[2])) as far, suppress(OSError):
                passed = 0
                while passed < after:
                    source = select.select([near, far], [], [])[0][-1]
                    if not (data := source.recv(16384)):
                        break
                    (far if source is near else near).sendall(data)
                    passed += len(data)
                else:
                    cuts.append(passed)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=relay)
        thread.start()
        try:
            yield f"ws://127.0.0.1:{listener.getsockname()[1]}", cuts
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()


def test_lost_connections_lose_and_repeat_no_line(shell, server):
    text = "".join(f"line {number}\n" for number in range(50_000))
    with cutting(server.url, 150_000) as (url, cuts):
        words = "lines", "-", "--url", url, "--save-session", "s.json"
        assert shell.run("invoke", shell.session, *words, stdin=text.encode()) == (0, text, "")
    assert len(cuts) > 3


def test_nor_do_they_in_nested_streams(shell, server):
    with cutting(server.url, 40_000) as (url, cuts):
        ran = shell.invoke("report", 200, 300, "--url", url, "--save-session", "s.json")
    items = [line for line in ran.out.splitlines() if line.startswith("$")]
    assert (ran.status, ran.err) == (0, "")
    assert sorted(items) == sorted(f"$[{section}].body: {item}" for section in range(200) for item in range(300))
    assert len(cuts) > 1
