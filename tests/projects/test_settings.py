import pytest

from tests.projects.support import cli

AGENT = "from agentstream import agent\n@agent\nclass Pinger:\n    async def ping(self) -> int: return 1\n"
START = '[tool.agentstream]\napp = "pings"\n'


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("[project]\n", "this is no project"),
        ("[tool.agentstream\n", "is not valid TOML"),
        ("[tool.agentstream]\n", "lacks the setting 'app'"),
        ('[tool.agentstream]\napp = "pings.py"\n', "app must name a module"),
        (START + "prot = 1\n", "has no setting 'prot'. Did you mean 'port'?"),
        (START + 'port = "80"\n', "port must be a whole number"),
        (START + 'dependencies."../up".manifest = "m.json"\n', "a name has letters, digits"),
        (START + 'dependencies.other.manifest = "absent.json"\n', "absent.json: No such file"),
        (START + 'dependencies.other.manifest = "own.json"\n', "both have an agent named Pinger"),
        (START + 'clients = [{language = "cobol", folder = "x"}]\n', "'cobol' is no language of clients"),
    ],
)
def test_a_bad_setting_gets_one_line(tmp_path, settings, message):
    (tmp_path / "pings.py").write_text(AGENT)
    if "own.json" in settings:
        (tmp_path / "own.json").write_text(cli(tmp_path, "describe", "pings.py", "--json"))
    (tmp_path / "pyproject.toml").write_text(settings)
    last = cli(tmp_path, "build", code=1).splitlines()[-1]
    assert last.startswith("Error: ") and message in last


def test_settings_saved_on_windows_are_read_from_a_folder_below(tmp_path):
    (tmp_path / "pyproject.toml").write_bytes(("\ufeff" + START).replace("\n", "\r\n").encode())
    (tmp_path / "below").mkdir()
    assert "Nothing is deployed" in cli(tmp_path / "below", "status", code=3)
