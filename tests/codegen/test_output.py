import json

import pytest

from agentstream_codegen import CodegenError, stale_files, write_files
from agentstream_codegen._output import RECORD
from agentstream_codegen._text import NOTICE

FILES = {"a.py": f"# {NOTICE}\na = 1\n", "deep/er/data.json": "{}\n"}


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_text()
        for path in folder.rglob("*")
        if path.is_file() and path.name != RECORD
    }


def test_only_what_is_stale_is_written(tmp_path):
    out = tmp_path / "new" / "out"
    assert stale_files(out, FILES) == sorted(FILES)
    assert not out.exists()
    assert write_files(out, FILES) == sorted(FILES)
    assert contents(out) == FILES
    assert stale_files(out, FILES) == write_files(out, FILES) == []
    assert write_files(out, {**FILES, "deep/er/data.json": "[]\n"}) == ["deep/er/data.json"]


def test_a_checkout_with_crlf_is_not_stale(tmp_path):
    write_files(tmp_path, FILES)
    for name in [*FILES, RECORD]:
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes().replace(b"\n", b"\r\n"))
    assert stale_files(tmp_path, FILES) == []


def test_an_edited_file_with_the_notice_is_restored(tmp_path):
    write_files(tmp_path, FILES)
    (tmp_path / "a.py").write_text(FILES["a.py"] + "b = 2\n")
    assert write_files(tmp_path, FILES) == ["a.py"]
    assert contents(tmp_path) == FILES


def test_leftovers_go_and_the_users_files_stay(tmp_path):
    write_files(tmp_path, {**FILES, "taken_over.py": f"# {NOTICE}\n"})
    (tmp_path / "mine.py").write_text("mine")
    (tmp_path / "taken_over.py").write_text("mine now")
    fewer = {"a.py": FILES["a.py"]}
    assert stale_files(tmp_path, fewer) == write_files(tmp_path, fewer) == ["deep/er/data.json"]
    assert contents(tmp_path) == {**fewer, "mine.py": "mine", "taken_over.py": "mine now"}
    assert not (tmp_path / "deep").exists()


@pytest.mark.parametrize("in_the_way", ["deep/er/data.json", "deep/er", "deep/er/data.json/inside"])
def test_a_users_file_in_the_way_stops_everything(tmp_path, in_the_way):
    (tmp_path / in_the_way).parent.mkdir(parents=True)
    (tmp_path / in_the_way).write_text("mine")
    with pytest.raises(CodegenError, match="was not made by agentstream codegen"):
        write_files(tmp_path, FILES)
    assert contents(tmp_path) == {in_the_way: "mine"}


@pytest.mark.parametrize("way_out", ["path", "absolute path", "record", "linked file", "linked folder"])
def test_nothing_outside_the_folder_is_touched(tmp_path, way_out):
    out, outside, files = tmp_path / "out", tmp_path / "outside", dict(FILES)
    out.mkdir()
    outside.mkdir()
    (outside / "b.py").write_text(f"# {NOTICE}\n")
    match way_out:
        case "path":
            files["../outside/b.py"] = ""
        case "absolute path":
            files[str(outside / "b.py")] = ""
        case "record":
            (out / RECORD).write_text(json.dumps({"version": 1, "files": {"../outside/b.py": ""}}))
        case "linked file":
            (out / "a.py").symlink_to(outside / "b.py")
        case "linked folder":
            (out / "deep").symlink_to(outside)
    with pytest.raises(CodegenError, match="will not touch it"):
        write_files(out, files)
    assert contents(outside) == {"b.py": f"# {NOTICE}\n"}


@pytest.mark.parametrize("text", ["{", "[]", '{"version": 2, "files": {}}'])
def test_a_damaged_record_is_named(tmp_path, text):
    (tmp_path / RECORD).write_text(text)
    with pytest.raises(CodegenError, match="is damaged, or comes from a newer agentstream"):
        write_files(tmp_path, FILES)
