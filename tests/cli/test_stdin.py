import os
import select
import signal
import subprocess
from pathlib import Path

import pytest

from agentstream.cli.invoke._stdin import MOST_LINE_BYTES

BOM = b"\xef\xbb\xbf"


def feed(shell, method, data, *words):
    Path("stdin").write_bytes(data)
    return shell.invoke(method, "-", *words, stdin="stdin")


@pytest.mark.parametrize(
    "data",
    [
        b"1\n2\n3\n",
        b"1\r\n2\r\n3\r\n",
        b"1\r2\r3\r",
        BOM + b"1\n2\n3",
        b"\n1\n\n \t\n2\r\n\r\n3\n\n",
        b" 1 \n\t2\n3.0",
    ],
)
def test_numbers_as_people_save_them(shell, data):
    assert feed(shell, "doubled", data) == (0, "2\n4\n6\n", "")


@pytest.mark.parametrize(
    ("data", "items"),
    [
        (b"", []),
        (BOM, []),
        (b"\n", [""]),
        (BOM + b" a \r\n\r\n42\r\nlast", [" a ", "", "42", "last"]),
        ("a\u2028b\x0c\x00\x85\n\ufeff😀\n".encode(), ["a\u2028b\x0c\x00\x85", "\ufeff😀"]),
        # The first block of 65,536 bytes ends inside a character, and then inside a line's end.
        pytest.param(b"x" * 65535 + "é\n".encode(), ["x" * 65535 + "é"], id="split-character"),
        pytest.param(b"x" * 65535 + b"\r\ny", ["x" * 65535, "y"], id="split-crlf"),
    ],
)
def test_text_keeps_all_but_its_line_ends(shell, data, items):
    ran = feed(shell, "lines", data, "--format", "jsonl")
    assert (ran.status, [each["value"] for each in ran.events if each["event"] == "item"]) == (0, items)


def test_records_are_a_line_of_json_each(shell):
    ran = feed(shell, "points", BOM + b'{"x": 1}\r\n\r\n {"y": 0.5, "x": 2}')
    assert ran == (0, '{"x":1,"y":0.0}\n{"x":2,"y":0.5}\n', "")


def test_floats_that_json_lacks_are_strings(shell):
    lines = '{"x":1,"y":"NaN"}\n{"x":2,"y":"-Infinity"}\n{"x":3,"y":-0.0}\n'
    assert feed(shell, "points", lines.encode()) == (0, lines, "")


@pytest.mark.parametrize(
    ("method", "data", "out", "message"),
    [
        ("doubled", b"1\n\nx\n4\n", "2\n", "line 3: expected int as JSON, got 'x'"),
        ("doubled", b"1\n2,3\n", "2\n", "line 2: expected int"),
        ("doubled", b"1\ntrue\n", "2\n", "line 2: expected int, got bool"),
        ("doubled", b"1\n9223372036854775808\n", "2\n", "line 2: expected int"),
        pytest.param("doubled", b"1\n" * 40_000 + b"x", "2\n" * 40_000, "line 40001: expected int", id="late"),
        ("doubled", "1\n".encode("utf-16"), "", "line 1: expected int in UTF-8"),
        ("lines", b"a\ncaf\xe9\n", "a\n", "line 2: expected str in UTF-8"),
        ("lines", b"a\n\xf0\x9f", "a\n", "line 2: expected str in UTF-8"),
        ("points", b'{"x": "1"}\n', "", "line 1: expected Point: item.x: expected int, got str"),
        ("points", b'{"x": 1, "z": 1}\n', "", 'line 1: expected Point: unknown field "z"'),
        ("points", b'{\n"x": 1}\n', "", "line 1: expected Point as JSON"),
    ],
)
def test_a_bad_line_is_named_after_the_good_ones(shell, method, data, out, message):
    ran = feed(shell, method, data)
    assert (ran.status, ran.out, ran.err.count("\n")) == (8, out, 1)
    assert f"stdin {message}" in ran.err


def test_the_agent_does_not_take_a_bad_line_for_the_end(shell):
    assert feed(shell, "watch", b"1\nx\n").status == 8
    assert shell.invoke("seen").out == '["ProducerFailed"]\n'


def test_a_line_has_a_limit(shell):
    ran = feed(shell, "lines", b"a\n" + b"x" * (MOST_LINE_BYTES + 1))
    assert (ran.status, ran.out) == (8, "a\n")
    assert f"line 2 is past the limit of {MOST_LINE_BYTES} bytes" in ran.err


def test_bytes_pass_unchanged(shell):
    data = BOM + bytes(range(256)) * 4000 + b"\r\n"
    ran = shell.run("invoke", shell.session, "chunks", "-", "--format", "raw", stdin=data)
    assert (ran.status, ran.out.encode(errors="surrogateescape")) == (0, data)


def test_each_line_is_answered_as_it_arrives(shell):
    process = shell.begin("doubled", "values=-")
    for number in range(3):
        process.stdin.write(b"%d\n" % number)
        assert process.stdout.readline() == b"%d\n" % (number * 2)
    assert shell.finish(process) == (0, "", "")


def test_the_command_ends_with_the_call_though_stdin_stays_open(shell):
    process = shell.begin("first", "-")
    process.stdin.write(b"5\n")
    assert (process.stdout.read(), process.wait()) == (b"[5]\n", 0)


def test_an_agent_that_does_not_read_holds_stdin_back(shell):
    process = shell.begin("hoard", "-", "--format", "jsonl")
    assert b"accepted" in process.stdout.readline()
    line, sent = b"x" * 1023 + b"\n", 0
    while sent < 20_000 and select.select([], [process.stdin], [], 0.5)[1]:
        process.stdin.write(line)
        sent += 1
    assert sent < 5000
    shell.invoke("open")
    assert shell.finish(process).events[0] == {"event": "result", "value": sent}


def test_ctrl_c_in_a_pipeline_does_not_look_like_the_end_of_stdin(shell):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, process_group=0) as cat:
        process = shell.begin("watch", "-", stdin=cat.stdout, process_group=cat.pid)
        cat.stdin.write(b"1\n")
        assert process.stdout.readline() == b"1\n"
        process.send_signal(signal.SIGSTOP)  # so that it finds the signal and the end of the pipe together
        os.killpg(cat.pid, signal.SIGINT)
    process.send_signal(signal.SIGCONT)
    assert shell.finish(process).status == 130
    assert "ended" not in shell.invoke("seen").out
    assert shell.states()[0] == "cancelled"
