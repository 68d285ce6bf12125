"""Other tools' locks and tables decide versions, commits and the Python, or are refused by name."""

import hashlib
import json
import subprocess

import pytest
from uv import find_uv_bin

from package_hosts import fill, pyproject
from ppl.build.declaration import find_declaration
from ppl.build.dependency_tables import requirements_in
from ppl.build.interpreters import OWN_PYTHON

EXTRA = '[project.optional-dependencies]\nmore = ["extra"]'
POETRY = "[tool.poetry]\npackage-mode = false\n[tool.poetry.dependencies]\n"


def locked(version, name="first", rest="", table="package"):
    return f'[[{table}]]\nname = "{name}"\nversion = "{version}"\n{rest}\n'


def pylock(*packages, top=""):
    return f'lock-version = "1.0"\n{top}\n' + "".join(locked(*each, table="packages") for each in packages)


def uv(project, files, words):
    fill(project.folder, files)
    subprocess.run([find_uv_bin(), *words.split(), "-q", "--no-cache"], cwd=project.folder, check=True)


@pytest.fixture
def two_versions(index):
    return [index.add("first", "1.0"), index.add("first", "2.0")]


STANDARD = {"pyproject.toml": pyproject("app", ["first"])}
PIPFILE_LOCK = {"Pipfile.lock": json.dumps({"default": {"first": {"version": "==1.0"}}, "develop": {}})}
WITH_A_TOOL = locked("1.0") + locked("1.0", "linter")
PINNED = {
    "poetry": {"pyproject.toml": POETRY + 'first = ">=1 <3"', "poetry.lock": WITH_A_TOOL},
    "poetry 2": STANDARD | {"poetry.lock": WITH_A_TOOL},
    "poetry and requirements": {"requirements.txt": "first", "poetry.lock": WITH_A_TOOL},
    "pdm": STANDARD | {"pdm.lock": WITH_A_TOOL},
    "pipenv": {"Pipfile": '[packages]\nFirst = "*"\n[dev-packages]\nlinter = "*"'} | PIPFILE_LOCK,
    "only Pipfile.lock": PIPFILE_LOCK,
    "only Pipfile": {"Pipfile": '[packages]\nfirst = {version = "<2"}'},
    "rye": STANDARD | {"requirements.lock": "-e file:.\nfirst==1.0\n    # via app"},
    "pylock from PowerShell": STANDARD | {"pylock.toml": pylock(["1.0"]).encode("utf-16")},
    "only pylock": {
        "pylock.toml": pylock(
            ["2.0", "first", "marker = \"sys_platform == 'win32'\""],
            ["1.0", "first", "marker = \"'default' in dependency_groups\""],
            ["1.0", "linter", "marker = \"'dev' in dependency_groups\""],
            top='default-groups = ["default"]',
        )
    },
    "one version for each Python": STANDARD
    | {
        "poetry.lock": locked("1.0", rest="markers = {main = 'python_version >= \"3.9\"'}")
        + locked("2.0", rest='markers = \'python_version < "3.9" and extra == "old"\'')
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("form", PINNED)
def test_a_pin_is_heeded(project, two_versions, form):
    assert project.prepare(PINNED[form], upgrade=True).pins() == ["first==1.0"]
    assert (project.version_of("first"), project.warnings) == ("1.0", [])


@pytest.mark.slow
def test_a_changed_lock_moves_the_version(project, two_versions):
    project.prepare(STANDARD | {"poetry.lock": locked("2.0")})
    assert project.prepare({"poetry.lock": locked("1.0")}).pins() == ["first==1.0"]


@pytest.mark.slow
@pytest.mark.parametrize("tool", ["uv", "pylock", "only pylock", "poetry", "pdm"])
def test_a_git_dependency_keeps_its_commit_and_its_extras(project, index, tool):
    index.add("extra", "1.0")
    commit, url = index.commit("cloned", "VERSION = 1", rest=EXTRA), f"{index.url}/cloned/.git"
    files, extra = {"pyproject.toml": pyproject("app", [f"cloned[more] @ git+{url}"])}, locked("1.0", "extra")
    if tool == "poetry":
        source = (
            f'source = {{type = "git", url = "{url}", reference = "HEAD", resolved_reference = "{commit}"}}'
        )
        files = {"pyproject.toml": POETRY + f'cloned = {{git = "{url}", extras = ["more"]}}'}
        files["poetry.lock"] = locked("1.0", "cloned", source) + extra
    elif tool == "pdm":
        files["pdm.lock"] = locked("1.0", "cloned", f'git = "{url}"\nrevision = "{commit}"') + extra
    else:
        uv(project, files, "lock" if tool == "uv" else "pip compile pyproject.toml -o pylock.toml")
    index.commit("cloned", "VERSION = 2", rest=EXTRA)
    index.add("extra", "2.0")
    lock = project.prepare(files | ({"pyproject.toml": ""} if tool == "only pylock" else {}))
    assert lock.pins() == [f"cloned @ git+{url}@{commit}", "extra==1.0"]
    assert (project.version_of("cloned"), project.version_of("extra"), project.warnings) == ("1", "1.0", [])
    if tool == "poetry":
        moved = {"pyproject.toml": POETRY + f'cloned = {{git = "{url}", tag = "v2"}}'}
        assert project.failure(moved).message == "poetry.lock and pyproject.toml disagree."


@pytest.mark.slow
@pytest.mark.parametrize("file", ["pyproject.toml", "uv.toml"])
def test_the_users_settings_for_uv_pip_change_only_what_is_chosen(project, index, file):
    index.add("first", "1.0", requires=['extra; extra == "more"', 'absent; sys_platform == "win32"'])
    index.add("first", "2.0")
    index.add("extra")
    settings = """
        resolution = "lowest"
        no-strip-extras = true
        no-strip-markers = true
        no-deps = true
        no-emit-package = ["extra"]
        python-platform = "windows"
        all-extras = true
    """
    needs = pyproject("app", ['first[more]; python_version > "3"'], "description = 'é \"😀\"'")
    files = {"pyproject.toml": needs + "[tool.other]\nsince = 2024-05-17T10:00:00Z\n"}
    files[file] = files.get(file, "") + ("[pip]" if file == "uv.toml" else "[tool.uv.pip]") + settings
    assert project.prepare(files).pins() == ["extra==1.0", "first==1.0"]


@pytest.mark.slow
@pytest.mark.parametrize("tool", ["poetry", "pylock"])
def test_a_private_index_is_used(project, new_host, tool):
    private = new_host()
    private.add("first", "1.0")
    source = f'[[tool.poetry.source]]\nname = "own"\nurl = "{private.index}"'
    files = {
        "poetry": {"pyproject.toml": POETRY + f'first = {{version = "^1", source = "own"}}\n{source}'},
        "pylock": {"pylock.toml": pylock(["1.0", "first", f'index = "{private.index}"'])},
    }
    assert project.prepare(files[tool]).sources() == {"first": private.index}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("priority", "from_own"),
    [("primary", "named shared rare"), ("supplemental", "named rare"), ("explicit", "named")],
)
def test_poetrys_sources_serve_by_their_priority(project, index, new_host, priority, from_own):
    own = new_host()
    for name in ("named", "shared", "rare"):
        own.add(name, "1.0" if name == "named" else "9.0")
    index.add("named", "2.0")
    index.add("shared", "1.0")
    source = f'[[tool.poetry.source]]\nname = "Own"\nurl = "{own.index}"\npriority = "{priority}"'
    needs = POETRY + 'named = {version = "*", source = "own"}\nshared = "*"\n'
    if priority == "explicit":
        assert "rare" in project.failure({"pyproject.toml": f'{needs}rare = "*"\n{source}'}).detail
    else:
        needs += 'rare = "*"\n'
    sources = project.prepare({"pyproject.toml": needs + source}).sources()
    assert sources == {"shared": ""} | dict.fromkeys(from_own.split(), own.index)
    assert project.version_of("named") == "1.0"


@pytest.mark.slow
@pytest.mark.parametrize("tool", ["poetry 2", "pipenv", "poetry, naming pypi"])
def test_a_package_comes_from_the_source_that_it_names(project, index, new_host, tool):
    own = new_host()
    for host in (own, index):
        host.add("first")
        host.add("second")
    source = f'name = "own"\nurl = "{own.index}"\n'
    poetrys = f"\n[[tool.poetry.source]]\n{source}"
    named = f'[tool.poetry.dependencies]\nfirst.source = "own"{poetrys}priority = "explicit"'
    pipenvs = f'[[source]]\nname = "pypi"\n[[source]]\n{source}'
    files = {
        "poetry 2": pyproject("app", ["First >=1", "second"], named),
        "pipenv": f'{pipenvs}[packages]\nfirst.index = "own"\nsecond = "*"',
        "poetry, naming pypi": f'{POETRY}first = "*"\nsecond.source = "PyPI"{poetrys}',
    }
    lock = project.prepare({"Pipfile" if tool == "pipenv" else "pyproject.toml": files[tool]})
    assert lock.sources() == {"first": own.index, "second": ""}


@pytest.mark.slow
def test_a_projects_source_does_not_hide_the_servers_further_index(project, new_host, monkeypatch):
    own, further = new_host(), new_host()
    further.add("first")
    monkeypatch.setenv("UV_INDEX", further.index)
    text = f'{POETRY}first = "*"\n[[tool.poetry.source]]\nname = "own"\nurl = "{own.index}"'
    assert project.prepare({"pyproject.toml": text}).sources() == {"first": ""}


@pytest.mark.slow
def test_a_locks_hashes_are_checked(project, two_versions):
    right, wrong = (hashlib.sha256(file.read_bytes()).hexdigest() for file in two_versions)
    project.prepare(STANDARD | {"poetry.lock": locked("1.0", rest=f'files = [{{hash = "sha256:{right}"}}]')})
    error = project.failure({"poetry.lock": locked("1.0", rest=f'files = [{{hash = "sha256:{wrong}"}}]')})
    assert error.message == "first==1.0 has none of the hashes that poetry.lock lists."


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"requirements.txt": "first>=2", "poetry.lock": locked("1.0")}, "versions that poetry.lock pins"),
        (STANDARD | {"pylock.toml": pylock(["0.5"])}, "versions that pylock.toml pins"),
        (STANDARD | {"poetry.lock": locked("2.0")} | PIPFILE_LOCK, "Pipfile.lock and poetry.lock disagree"),
        (STANDARD | {"poetry.lock": "<<<<<<< HEAD"}, "poetry.lock cannot be read"),
        (STANDARD | {"pdm.lock": locked("1.0\\n--no-index")}, "pdm.lock cannot be read"),
        ({"pylock.toml": 'lock-version = "2.0"'}, "pylock.toml cannot be read"),
        ({"pyproject.toml": POETRY + 'first.source = "gone"'}, "A source in pyproject.toml is not valid"),
        ({"pyproject.toml": POETRY + 'first = "^one"'}, "A dependency in pyproject.toml is not valid"),
    ],
)
def test_a_lock_that_cannot_be_heeded_is_named(project, two_versions, files, message):
    assert message in project.failure(files).message


@pytest.mark.slow
def test_what_a_lock_does_not_decide_is_named(project, index):
    index.add("first", "1.0")
    uv(project, STANDARD, "lock")
    index.add("first", "2.0")
    project.prepare({"pyproject.toml": pyproject("app", ["first>=2"]), "environment.yml": ""})
    assert project.warnings == [
        "environment.yml is not read, since pyproject.toml lists the dependencies.",
        "uv.lock is out of date, or is for another platform. These were chosen without it: first==2.0.",
    ]


def test_a_component_folders_lock_is_named_as_unread(tmp_path):
    fill(tmp_path, {"component.yml": "", "src/requirements.txt": "first", "src/poetry.lock": ""})
    assert find_declaration(tmp_path).passed_over == ["poetry.lock"]


@pytest.mark.parametrize(
    ("files", "specifier"),
    [
        ({"pyproject.toml": POETRY + 'python = "^3.12"'}, ">=3.12,<4"),
        ({"pyproject.toml": POETRY + 'python = "~3.10"', "requirements.txt": "first"}, ">=3.10,<3.11"),
        ({"pyproject.toml": POETRY + 'python = "3.12.4"'}, "==3.12.*"),
        ({"pyproject.toml": POETRY + f'python = "{OWN_PYTHON.minor} || ^4"'}, f"=={OWN_PYTHON.minor}.*"),
        ({"Pipfile": '[requires]\npython_version = "3.12"'}, "==3.12.*"),
        ({"pylock.toml": pylock(top='requires-python = ">=3.12"')}, ">=3.12"),
    ],
)
def test_the_python_that_is_asked_for(tmp_path, files, specifier):
    fill(tmp_path, files)
    assert find_declaration(tmp_path, "app.py").requires_python == specifier


@pytest.mark.parametrize(
    ("written", "requirements"),
    [
        ("^1.2.3", ["a<2,>=1.2.3"]),
        ("^0.2.3", ["a<0.3,>=0.2.3"]),
        ("^0.0.3", ["a<0.0.4,>=0.0.3"]),
        ("^0.0", ["a<0.1,>=0.0"]),
        ("~1.2.3", ["a<1.3,>=1.2.3"]),
        ("~1", ["a<2,>=1"]),
        ("~=1.2", ["a~=1.2"]),
        ("1.2.*", ["a==1.2.*"]),
        ("1.2", ["a==1.2"]),
        (">= 1.2, != 1.5", ["a!=1.5,>=1.2"]),
        ("^1.0 || ^2.0", ["a<2,>=1.0"]),
        ({"version": "*", "optional": True}, []),
        ({"path": "../a", "develop": True, "extras": ["b"]}, ["./../a[b]"]),
        (
            {"git": "https://host/a", "tag": "v1", "subdirectory": "b"},
            ["a @ git+https://host/a@v1#subdirectory=b"],
        ),
        ({"sys_platform": "== 'win32'"}, ['a; sys_platform == "win32"']),
        (
            [{"version": "1", "python": "<3.10"}, {"version": "2", "platform": "linux"}],
            ['a==1; python_version < "3.10"', 'a==2; sys_platform == "linux"'],
        ),
    ],
)
def test_poetrys_and_pipenvs_spellings(written, requirements):
    assert list(requirements_in({"a": written}, {"a": "1.5"})) == requirements
