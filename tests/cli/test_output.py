import signal
import socket
from datetime import UTC, datetime, timedelta

import pytest

from tests.cli.conftest import AGENTS


def test_text_prints_nothing_for_none(shell):
    assert shell.invoke("nothing") == (0, "", "")


def test_raw_puts_nothing_between(shell):
    assert shell.invoke("count", "3", "--format", "raw") == (0, "012", "")
    assert shell.invoke("greet", "hi", "--format", "RAW") == (0, "hi", "")


def test_jsonl_tells_the_whole_life_of_a_call(shell):
    ran = shell.invoke("doubled", "[1, 2]", "--format", "jsonl")
    assert ran.events == [
        {"event": "accepted", "call_id": shell.calls()[0]["call_id"], "resumed": False},
        {"event": "result", "value": {"$stream": "$"}},
        {"event": "item", "stream": "$", "seq": 0, "value": 2},
        {"event": "item", "stream": "$", "seq": 1, "value": 4},
        {"event": "end", "stream": "$"},
        {"event": "finished", "outcome": "succeeded"},
    ]


def test_a_call_that_never_starts_is_rejected(shell):
    rejected, finished = shell.invoke("ad", "--format", "jsonl").events
    assert (rejected["event"], rejected["code"]) == ("rejected", "NOT_FOUND")
    assert finished == {**rejected, "event": "finished", "outcome": "invalid"}


def test_siblings_are_read_side_by_side(shell):
    assert shell.invoke("pair").out.splitlines()[0] == '{"left":{"$stream":"$.left"},"right":{"$stream":"$.right"}}'
    assert sorted(shell.invoke("pair").out.splitlines()[1:]) == ["$.left: 1", "$.right: a", "$.right: b"]


def test_nested_streams_are_named_by_their_path(shell):
    events = shell.invoke("report", "300", "2", "--format", "jsonl").events
    for number in range(300):
        path = f"$[{number}].body"
        section = {"title": f"part {number}", "body": {"$stream": path}}
        introduced = events.index({"event": "item", "stream": "$", "seq": number, "value": section})
        assert [each.get("value", "end") for each in events[introduced:] if each.get("stream") == path] == [0, 1, "end"]


def test_a_failed_stream_leaves_its_sibling_alone(shell):
    ran = shell.invoke("half_broken", "--format", "jsonl")
    last = {each["stream"]: each for each in ran.events if "stream" in each}
    assert (last["$.left"]["event"], last["$.right"]["event"]) == ("stream-error", "end")
    assert (ran.status, ran.events[-1]["outcome"], ran.err.count("\n")) == (5, "producer-failed", 1)
    assert "stream $.left: " in ran.err


@pytest.mark.parametrize(
    ("words", "status", "outcome", "message"),
    [
        (["refuse"], 3, "refused", "not today\\x1b[2J (FORBIDDEN)"),
        (["crash"], 4, "failed", "raised RuntimeError"),
        (["wait", "--timeout", "0.05"], 4, "failed", "TIMEOUT"),
        (["gated", "--timeout", "0.05"], 4, "failed", "TIMEOUT"),
    ],
)
def test_the_status_tells_outcomes_apart(shell, words, status, outcome, message):
    ran = shell.invoke(*words, "--format", "jsonl")
    assert (ran.status, ran.events[-1]["outcome"], ran.err.count("\n")) == (status, outcome, 1)
    assert message in ran.err


def test_a_server_that_is_not_there(shell):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        ran = shell.invoke("add", "1", "--url", f"ws://127.0.0.1:{closed.getsockname()[1]}")
    assert ran.status == 6
    assert "cannot connect" in ran.err


def test_ctrl_c_cancels(shell):
    process = shell.begin("gated", "--format", "jsonl")
    assert b"accepted" in process.stdout.readline()
    assert b"before" in process.stdout.readline()
    process.send_signal(signal.SIGINT)
    ran = shell.finish(process)
    assert (ran.status, ran.err) == (130, "")
    assert [(each["event"], each.get("outcome")) for each in ran.events] == [
        ("stream-cancel", None),
        ("finished", "cancelled"),
    ]
    assert shell.states() == ["cancelled"]


def test_ctrl_c_works_while_nobody_reads_stdout(shell):
    process = shell.begin("forever")
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    assert shell.states() == ["cancelled"]


def test_a_closed_pipe_is_quiet_and_cancels(shell):
    process = shell.begin("forever")
    assert process.stdout.readline() == b"0\n"
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == (b"", 141)
    assert shell.states() == ["cancelled"]


def test_a_full_disk_is_loud(shell):
    with open("/dev/full", "wb") as full:
        ran = shell.finish(shell.begin("forever", stdout=full))
    assert ran == (1, "", "Error: cannot write to stdout: No space left on device\n")


def test_a_cancel_from_elsewhere_reaches_the_reader(shell):
    process = shell.begin("gated")
    assert process.stdout.readline() == b"before\n"
    call_id = shell.calls()[0]["call_id"]
    assert shell.here("cancel", "--id", call_id) == (0, f"The call {call_id} is cancelled\n", "")
    assert shell.finish(process).status == 7


def test_an_app_runs_with_no_server_and_its_prints_go_to_stderr(shell, server):
    app = "invoke", "--app", f"{AGENTS}:app", shell.session
    assert shell.run(*app, "doubled", "-", stdin=b"1\n2\n") == (0, "2\n4\n", "")
    assert shell.run(*app, "nothing") == (0, "", "a line that the agent prints\n")
    assert shell.calls() == []


def test_a_trigger_prints_its_id_and_runs(shell):
    call_id = shell.invoke("add", "3", "--trigger").out.strip()
    assert shell.here("resume", "--id", call_id) == (0, "3\n", "")
    assert shell.here("cancel", "--id", call_id).out == f"The call {call_id} had already succeeded\n"


def test_a_scheduled_call_is_listed_and_can_be_cancelled(shell):
    shell.invoke("add", "1", "--at", "2131-05-17 09:30+02:00")
    ran = shell.invoke("add", "2", "--at", "+1h30m", "--save-session", "s.json", "--format", "jsonl")
    assert ran.events[1:] == [{"event": "finished", "outcome": "detached"}]
    far, near = shell.calls()
    assert datetime.fromisoformat(far["due"]) == datetime(2131, 5, 17, 7, 30, tzinfo=UTC)
    wait = datetime.fromisoformat(near["due"]) - datetime.fromisoformat(near["created"])
    assert timedelta(minutes=89) < wait < timedelta(minutes=91)
    assert shell.here("cancel", "s.json").status == 0
    table = shell.here("calls", "--state", "Scheduled").out
    assert (far["call_id"] in table, near["call_id"] in table, "due 2131-05-1" in table) == (True, False, True)
    assert shell.states() == ["scheduled", "cancelled"]


def test_an_unknown_call_is_refused(shell):
    for command in "resume", "cancel":
        ran = shell.here(command, "--id", "nonesuch")
        assert (ran.status, "NOT_FOUND" in ran.err) == (3, True)
        assert shell.here(command).status == 2
