"""`agentstream new`."""

import json
import keyword
import re
import shlex
import sys
from importlib import metadata, resources
from pathlib import Path
from string import Template

import click

import agentstream

_DISTRIBUTION = "agentstream-sdk"
_FILES = {
    "pyproject.toml": "pyproject.toml",
    "README.md": "README.md",
    "gitignore": ".gitignore",
    "init.py": "$package/__init__.py",
    "agents.py": "$package/agents.py",
    "test_agents.py": "tests/test_agents.py",
}
# A package of one of these names would hide what the project itself needs.
_TAKEN = {
    "agentstream",
    "agentstream_sdk",
    "anyio",
    "attr",
    "attrs",
    "cbor2",
    "click",
    "dist",
    "pytest",
    "test",
    "tests",
}
_TAKEN |= {"uvloop", "watchfiles", "websockets", *sys.stdlib_module_names}


def confirm(question: str, yes: bool) -> None:
    if not yes:
        try:
            click.confirm(question, default=True, abort=True)
        except click.Abort:
            raise click.ClickException("not confirmed, so nothing was done. --yes skips the question") from None


@click.command()
@click.argument("name")
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
def new(name: str, yes: bool) -> None:
    """Make a project in the folder NAME, with a streaming agent, a test and a README."""
    folder = Path(name.strip()).expanduser()
    title = folder.resolve().name
    if not re.fullmatch(r"[A-Za-z]([\w .-]{0,62}[A-Za-z0-9])?", title, re.ASCII):
        raise click.ClickException(
            f"{title!r} cannot name a Python package. Start with a letter, and use up to 64 letters, digits, - and _"
        )
    package = re.sub(r"[\W_]+", "_", title.lower())
    if keyword.iskeyword(package) or package in _TAKEN:
        raise click.ClickException(f"Python already uses the name {package}. Try {package}-agents")
    if folder.exists() and (
        not folder.is_dir() or any(each.name not in (".git", ".venv") for each in folder.iterdir())
    ):
        raise click.ClickException(f"{folder} exists and is not an empty folder")
    values = {"name": package.replace("_", "-"), "package": package, "requirement": json.dumps(own_requirement())}
    confirm(f"Make the project {values['name']} in {folder.resolve()}?", yes)
    for template, place in _FILES.items():
        text = resources.files(__package__).joinpath("template", f"{template}.in").read_text(encoding="utf-8")
        path = folder / Template(place).substitute(values)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(Template(text).substitute(values), encoding="utf-8")
    click.echo(f"Made {folder}. Its README.md says how to test it. To run it:\n")
    click.echo(f"  cd {shlex.quote(str(folder))}\n  agentstream deploy")


def own_requirement() -> str:
    """A requirement for this very agentstream. Its bare name would let a registry supply somebody else's package."""
    checkout = Path(agentstream.__file__).resolve().parents[1]
    if (checkout / "pyproject.toml").is_file() and (checkout / "rpc/agentstream_rpc").is_dir():
        return f"{_DISTRIBUTION} @ {checkout.as_uri()}"
    origin = json.loads(metadata.distribution(_DISTRIBUTION).read_text("direct_url.json") or "{}")
    if "url" not in origin:
        raise click.ClickException(
            "this agentstream has no record of where it came from, so a project could not get it from there. "
            "Install it again by the path or URL of its wheel, folder or git repository"
        )
    url = origin["url"]
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if subdirectory := origin.get("subdirectory"):
        url += f"#subdirectory={subdirectory}"
    return f"{_DISTRIBUTION} @ {url}"
