import json

import pytest

MIXED = {
    "point": '{"x": 1}',
    "colour": "red",
    "day": "2031-05-17",
    "price": "1.10",
    "big": "18446744073709551615",
    "note": "42",
    "extra": '{"a": [null]}',
}


def mixed(**changes):
    return ["mixed", *(f"{name}={value}" for name, value in {**MIXED, **changes}.items())]


@pytest.mark.parametrize(
    ("words", "out"),
    [
        (["add", "2"], "2"),
        (["add", "-5"], "-5"),
        (["add", "amount=-5"], "-5"),
        (["add", " 7\r"], "7"),
        (["greet", "42"], "42"),
        (["greet", '"quoted"'], '"quoted"'),
        (["greet", "is 1+1=2?"], "is 1+1=2?"),
        (["greet", "text=a=b"], "a=b"),
        (["greet", "text=-"], "-"),
        (["greet", ""], ""),
        (["greet", "times=2", "é"], "éé"),
        (["greet", "--", "--loud"], "--loud"),
        (["doubled", "[1, 2]"], "2\n4"),
        (["metadata", "--metadata", "a=b=c", "--metadata", "d="], '{"a":"b=c","d":""}'),
    ],
)
def test_arguments_are_read_by_their_type(shell, words, out):
    assert shell.invoke(*words) == (0, out + "\n", "")


def test_json_strings_need_no_quotes(shell):
    expected = [{"x": 1, "y": 0.0}, "red", "2031-05-17", "1.10", "18446744073709551615", "42", {"a": [None]}]
    assert json.loads(shell.invoke(*mixed()).out) == expected
    quoted = mixed(colour='"red"', day='"2031-05-17"', price='"1.10"', note='"42"')
    assert json.loads(shell.invoke(*quoted).out) == expected
    assert json.loads(shell.invoke(*mixed(note="null")).out)[5] is None


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["ad", "1"], "Did you mean 'add'? There are: add, both,"),
        (["greet", "txet=a"], "Did you mean 'text'? There are: text, times"),
        (["greet"], 'missing argument "text" (text: str, times: int)'),
        (["add", "1", "2"], "too many arguments"),
        (["add", "1", "amount=2"], "both by position and by name"),
        (["add", "amount=1", "amount=2"], "given twice"),
        (["add", "one"], "add.amount: expected int as JSON, got 'one'"),
        (["add", "1.5"], "add.amount: expected int, got float"),
        (["add", "9" * 5000], "add.amount: expected int"),
        (mixed(point='{"x": 1, "yy": 2}'), 'did you mean "y"'),
        (mixed(point="{x: 1}"), "at character 2"),
        (mixed(colour="rde"), "mixed.colour"),
        (mixed(extra="[" * 100_000), "mixed.extra"),
        (mixed(extra="words"), "mixed.extra: expected json"),
        (["greet", "-"], "`-` feeds stdin to a stream, and this is str"),
        (["doubled", "1"], "pass - to feed it from stdin"),
        (["both", "-", "-"], "through the SDK"),
        (["both", "-", "[1]"], "sibling streams (left, right)"),
        (["nested", "-"], "through the SDK"),
        (["deep", "-"], "through the SDK"),
        (["add", "1", "--format", "raw"], "add gives int"),
        (["count", "1", "--trigger"], "has a stream"),
        (["add", "1", "--at", "tomorrow"], "neither a time"),
        (["add", "1", "--at", "+99999999999d"], "neither a time"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_called(shell, words, message):
    status, out, err = shell.invoke(*words)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert shell.calls() == []


@pytest.mark.parametrize(
    "words",
    [
        ["--app", "x.py", "--trigger"],
        ["--app", "x.py", "--save-session", "s"],
        ["--timeout", "-1"],
        ["--timeout", "nan"],
        ["--timeout", "1", "--trigger"],
        ["--metadata", "key"],
    ],
)
def test_options_that_cannot_work_are_refused(shell, words):
    status, _, err = shell.invoke("add", "1", *words)
    assert status == 2
    assert words[0] in err


@pytest.mark.parametrize(
    ("text", "session"),
    [
        ("shape-store", "()"),
        (" shape-store ( ) ", "()"),
        ('shape-store("a, (b)=c")', '(tag="a, (b)=c")'),
        ("shape-store('a')", '(tag="a")'),
        ("shape-store(a)", '(tag="a")'),
        ('shape-store("a", {"x": 1, "y": 2.5})', '(corner=(x=1, y=2.5), tag="a")'),
        ("shape-store(7,)", '(tag="7")'),
        ('shape-store(size = 3, tag = "a")', '(size=3, tag="a")'),
        ('shape-store(size=3,tag="a")', '(size=3, tag="a")'),
    ],
)
def test_a_session_is_read_as_people_write_it(shell, text, session):
    assert shell.here("invoke", text, "session") == (0, f"shape-store{session}\n", "")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('numbers("a")', "Did you mean 'Numbers'? There are: Numbers, shape-store"),
        ("Numbers", "as in 'Numbers(name=...)'"),
        ('Numbers("a"', "no closing bracket"),
        ('Numbers("a)', "straight quotes"),
        ("Numbers(\u201ca\u201d)", "straight quotes"),
        ('Numbers(nme="a")', "Did you mean 'name'?"),
        ('shape-store(size="3")', "shape-store.size: expected int, got str"),
    ],
)
def test_a_wrong_session_is_explained(shell, text, message):
    status, _, err = shell.here("invoke", text, "add", "1")
    assert status == 2
    assert message in err
