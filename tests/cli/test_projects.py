"""Which folder is a function's project, and what of it is sent."""

from pathlib import Path

import pytest

from ppl import archive, limits
from ppl.cli.projects import find_project, set_up_copy
from ppl.errors import PplError
from ppl.formats.entry import Entry

WORKSPACE = "[tool.uv.workspace]\nmembers = ['packages/*']\nexclude = ['packages/old']"


@pytest.fixture
def find(tmp_path, monkeypatch):
    def find(files, path, cwd="."):
        for name, text in (files if isinstance(files, dict) else dict.fromkeys(files.split(), "")).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        monkeypatch.chdir(tmp_path / cwd)
        return find_project(Entry(path, "f"), Path("state"))

    return find


def sent(project, tmp_path_factory):
    packed = tmp_path_factory.mktemp("packed") / "project.tar"
    with packed.open("wb") as stream:
        archive.pack(project.folder, stream, limits.PACKAGE, ignore=True, rules=project.rules)
    return " ".join(member.name for member in archive.members(packed))


@pytest.mark.parametrize(
    ("files", "cwd", "path", "entry"),
    [
        ("pyproject.toml src/a/app.py", ".", "src/a/app.py", "src/a/app.py"),
        ("pyproject.toml a/requirements.txt a/b/app.py", ".", "a/b/app.py", "b/app.py"),
        ("a/app.py", ".", "a/app.py", "app.py"),
        ("pyproject.toml a/.git a/b/app.py", ".", "a/b/app.py", "app.py"),
        ("pyproject.toml a/b/app.py", "a", "b/app.py", "app.py"),
        ("pyproject.toml here/x a/b/app.py", "here", "../a/b/app.py", "app.py"),
        ("a/pyproject.toml here/x a/b/app.py", "here", "../a/b/app.py", "b/app.py"),
    ],
)
def test_the_project_is_the_nearest_within_bounds(find, files, cwd, path, entry):
    assert find(files, path, cwd).entry.path == entry


@pytest.mark.parametrize(("member", "entry"), [("api", "packages/api/app.py"), ("old", "app.py")])
def test_a_member_brings_its_workspace(find, member, entry):
    files = {
        "pyproject.toml": WORKSPACE,
        f"packages/{member}/pyproject.toml": "",
        f"packages/{member}/app.py": "",
    }
    assert find(files, f"packages/{member}/app.py").entry.path == entry


@pytest.mark.filterwarnings("ignore:Left out as credentials")
def test_clutter_and_credentials_stay_behind(find, tmp_path_factory):
    clutter = (
        ".env .netrc .aws/credentials .git/HEAD venv/pyvenv.cfg conda/conda-meta/history state/login.json"
    )
    clutter += " __pycache__/app.pyc try.ipynb web/node_modules/x app.egg-info/PKG-INFO backend.yml"
    project = find(f"app.py .python-version data/table.csv {clutter}", "app.py")
    assert sent(project, tmp_path_factory) == ".python-version app.py data/table.csv"


def test_the_repository_s_ignore_files_count_and_pplignore_wins(find, tmp_path_factory):
    files = dict.fromkeys((".git", "a/b/app.py", "a/b/keys.json", "a/b/x.pkl", "a/b/y.pkl", "a/b/.rules"), "")
    files |= {".gitignore": "*.pkl", "a/.gitignore": "/b/keys.json", "a/b/.pplignore": "!x.pkl\n!.rules"}
    assert sent(find(files, "a/b/app.py"), tmp_path_factory) == ".pplignore .rules app.py x.pkl"


def test_a_project_that_its_repository_ignores_is_sent_whole(find, tmp_path_factory):
    files = {".git": "", ".gitignore": "*", "scratch/app.py": "", "scratch/util.py": ""}
    assert sent(find(files, "scratch/app.py"), tmp_path_factory) == "app.py util.py"


def test_an_ignored_entry_and_the_home_folder_are_refused(find, tmp_path, monkeypatch):
    with pytest.raises(PplError, match="left out") as raised:
        find({"requirements.txt": "", ".gitignore": "build/", "build/app.py": ""}, "build/app.py")
    assert "!build " in raised.value.suggestion
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(PplError, match="too much to send"):
        find("app.py", "app.py")


def test_a_failed_build_tells_of_a_project_above_the_working_directory(find, tmp_path):
    error = PplError("build_failed", "No module named numpy.")
    find(".git pyproject.toml src/app.py", "app.py", "src").explain(error)
    assert f"The project in {tmp_path} was not used" in error.detail


def test_a_member_that_fails_alone_tells_of_its_workspace(find, tmp_path):
    error = PplError("invalid", "The requirements are not valid.", detail="core is not a workspace member")
    files = {"pyproject.toml": WORKSPACE, "packages/api/pyproject.toml": "", "packages/api/app.py": ""}
    find(files, "app.py", "packages/api").explain(error)
    assert f"The project in {tmp_path} was not used" in error.detail


def test_a_pulled_project_is_not_taken_for_part_of_the_one_around_it(find, tmp_path):
    assert find("pyproject.toml pulled/app.py", "pulled/app.py").folder == tmp_path
    set_up_copy(Path("pulled"), "app.py:f", [])
    assert find("", "pulled/app.py").folder == tmp_path / "pulled"
