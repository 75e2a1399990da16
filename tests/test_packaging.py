"""The two distributions, and what users are told to install."""

import re
import shlex
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from pathlib import Path

import pytest

import autoctr_cli
from autoctr_cli import __main__ as entry_point
from autoctr_cli.core import extras
from autoctr_cli.core.errors import UserError

CHECKOUT = Path(__file__).resolve().parents[1]
PROJECTS = [CHECKOUT, CHECKOUT / "runtime"]


def build(project, target, into):
    command = [sys.executable, "-m", "hatchling", "build", "-t", target, "-d", into]
    built = subprocess.run(command, cwd=project, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    (archive,) = into.iterdir()
    return archive


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.mark.parametrize("project", PROJECTS, ids=["autoctr", "runtime"])
def test_an_sdist_builds_the_same_whole_wheel_as_the_checkout(project, tmp_path):
    with tarfile.open(build(project, "sdist", tmp_path / "sdist")) as sdist:
        sdist.extractall(tmp_path / "unpacked", filter="data")
    (unpacked,) = (tmp_path / "unpacked").iterdir()
    wheel = build(unpacked, "wheel", tmp_path / "from-sdist")
    packed = contents(wheel)
    assert f"-{autoctr_cli.__version__}-" in wheel.name
    assert packed == contents(build(project, "wheel", tmp_path / "from-checkout"))

    code = {path.relative_to(CHECKOUT).as_posix() for path in CHECKOUT.glob("autoctr_cli/**/*.py")}
    assert code | {"autoctr_cli/configs/dataset/file.yaml", "autoctr_cli/report/page.html"} <= packed.keys()
    assert not [name for name in packed if "__pycache__" in name]
    # An installer would look such a requirement up on an index, where the name is not ours.
    (metadata,) = (content for name, content in packed.items() if name.endswith("/METADATA"))
    assert b"Requires-Dist: numpy" in metadata
    assert b"Requires-Dist: autoctr" not in metadata


def test_no_page_tells_users_to_install_our_name_from_an_index():
    pages = [CHECKOUT / "README.md", *CHECKOUT.glob("docs/*.md")]
    by_name = re.compile(r"""autoctr(-runtime)?\[|pip install ['"]?autoctr""")
    assert [page.name for page in pages if by_name.search(page.read_text("utf-8"))] == []


def test_errors_ask_for_the_versions_that_the_extras_declare():
    declared = set()
    for project in PROJECTS:
        settings = tomllib.loads((project / "pyproject.toml").read_text())["project"]
        declared.update(settings["dependencies"] if project.name == "runtime" else ())
        declared.update(*settings["optional-dependencies"].values())
    assert set(extras.REQUIREMENTS.values()) <= declared


def test_the_error_has_a_command_that_installs_only_what_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(UserError, match="Exporting needs the extra 'onnx'") as refusal:
        extras.require("onnx", "onnxscript", purpose="Exporting", extra="onnx")
    command = shlex.split(str(refusal.value).splitlines()[-1])
    assert command == [sys.executable, "-m", "pip", "install", extras.REQUIREMENTS["onnxscript"]]


@pytest.mark.parametrize(
    ("command", "cure"), [("serve", '-m pip install "hydra-core'), ("fit", "`pip install .` in a checkout")]
)
def test_the_bare_runtime_says_what_a_command_needs(monkeypatch, capsys, command, cure):
    monkeypatch.delattr("autoctr_cli.cli.main", raising=False)
    for module in ("torch", "hydra", "autoctr_cli.cli.main"):
        monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setattr(sys, "argv", ["autoctr", command])
    with pytest.raises(SystemExit, match="2"):
        entry_point.main()
    assert cure in capsys.readouterr().err


def requirements(folder):
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    return set(project["dependencies"]).union(*project["optional-dependencies"].values())


def test_the_runtime_alone_asks_for_the_versions_that_the_whole_does():
    assert requirements(CHECKOUT / "runtime") < requirements(CHECKOUT)
