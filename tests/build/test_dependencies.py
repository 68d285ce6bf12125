"""Requirements as people write them, and what moves a lock."""

import hashlib
import subprocess

import pytest
from uv import find_uv_bin

from package_hosts import package, pyproject
from ppl.build.lock import Lock, Package, read_lock
from wheels import write_wheel

pytestmark = pytest.mark.slow


def sha256(file):
    return hashlib.sha256(file.read_bytes()).hexdigest()


def test_a_requirements_file_with_every_kind_of_line(project, index, new_host):
    other = new_host()
    for name, version in [("ranged", "1.0"), ("ranged", "2.0"), ("ranged", "3.0"), ("extra", "1.0")]:
        index.add(name, version)
    index.add("bare", requires=['extra; extra == "more"'])
    index.add("shadowed", "1.0")
    other.add("shadowed", "9.0")
    other.add("foreign")
    direct, commit = write_wheel(other.folder, "direct"), other.commit("cloned", "VERSION = 'first'")
    write_wheel(project.folder / "wheels", "linked")
    requirements = f"""
        -r needs/base.txt
        --extra-index-url {other.index}
        --find-links wheels
        bare[more]  # a comment
        shadowed==1.0
        foreign
        linked
        absent ; sys_platform == "win32"
        {other.url}/{direct.name}
        git+{other.url}/cloned/.git
        -e ./library
    """
    files = {"requirements.txt": requirements, "needs/base.txt": "ranged>=1,<3"}
    lock = project.prepare(files | package("library", "VERSION = 'here'", at="library"))
    assert lock.pins() == [
        "bare==1.0",
        f"cloned @ git+{other.url}/cloned/.git@{commit}",
        f"direct @ {other.url}/{direct.name}",
        "extra==1.0",
        "foreign==1.0",
        "linked==1.0",
        "ranged==2.0",
        "shadowed==1.0",
        "library==1.0 (in library/src)",
    ]
    assert {name: source for name, source in lock.sources().items() if source} == {
        "cloned": f"git+{other.url}/cloned/.git",
        "direct": f"{other.url}/{direct.name}",
        "foreign": other.index,
        "linked": "the project's own files",
    }
    assert index.address not in project.lock

    other.commit("cloned", "VERSION = 'second'")
    project.move_to_a_new_node()
    code = (
        "import bare, extra, direct, foreign, linked, cloned, library; print(cloned.VERSION, library.VERSION)"
    )
    assert project.run(code) == "first here"


def test_a_lock_moves_only_as_far_as_the_requirements_or_with_upgrade(project, index):
    index.add("first", "1.0")
    index.add("second", "1.0")
    project.prepare({"requirements.txt": "-r base.txt", "base.txt": "first"})
    environment = project.environment
    index.add("first", "2.0")

    assert project.prepare({"app.py": "x = 1", "notes.txt": "new"}).pins() == ["first==1.0"]
    assert project.steps == []
    project.prepare({"base.txt": "first  # reworded"})
    assert (project.steps, project.environment) == (["Locking dependencies"], environment)
    assert project.prepare({"base.txt": "first\nsecond"}).pins() == ["first==1.0", "second==1.0"]
    shown = project.lock
    assert project.prepare(upgrade=True).pins() == ["first==2.0", "second==1.0"]
    assert project.prepare(upgrade=True, fixed=shown) == read_lock(shown)


def test_components_of_one_project_share_a_lock(project, index):
    index.add("first", "1.0")
    project.prepare({"requirements.txt": "first", "more/other.py": ""})
    stored, environment = project.lock, project.environment
    index.add("first", "2.0")
    project.prepare(entry="more/other.py", previous="", find=lambda start: stored * stored.startswith(start))
    assert (project.lock, project.environment, project.steps) == (stored, environment, [])


def test_a_workspace_is_imported_where_it_lies(project, index, new_host):
    special = new_host()
    special.add("tensors", "1.0+cpu")
    special.add("plain", "9.0")
    index.add("tensors", "1.0")
    index.add("plain", "1.0")
    settings = f"""
        [project.entry-points.plugins]
        mine = "app:VERSION"
        [dependency-groups]
        dev = ["absent"]
        [tool.uv]
        workspace = {{members = ["packages/*"]}}
        sources = {{core = {{workspace = true}}, tensors = {{index = "cpu"}}}}
        index = [{{name = "cpu", url = "{special.index}", explicit = true}}]
    """
    files = package("app", "VERSION = 'app'", dependencies=["core", "tensors"], rest=settings)
    files |= package("core", "VERSION = 'old'", at="packages/core", dependencies=["plain"])
    assert project.prepare(files).sources() == {"plain": "", "tensors": special.index}
    assert (project.version_of("tensors"), project.version_of("plain")) == ("1.0+cpu", "1.0")
    code = "from importlib.metadata import *;"
    code += "print(version('core'), entry_points(name='mine')['mine'].load())"
    assert project.run(code) == "1.0 app"

    project.prepare({"packages/core/src/core/__init__.py": "VERSION = 'new'"})
    assert (project.steps, project.version_of("core")) == ([], "new")
    assert "tensors==1.0+cpu" not in project.prepare(entry="packages/core/src/core/__init__.py").pins()


def test_a_package_that_generates_code_is_built_again_when_it_changes(project):
    backend = (
        "import zipfile\n"
        "def build_wheel(folder, *_):\n"
        "    with zipfile.ZipFile(folder + '/made-1.0-py3-none-any.whl', 'w') as wheel:\n"
        "        wheel.writestr('made.py', 'VERSION = ' + open('value').read())\n"
        "        metadata = 'Metadata-Version: 2.1\\nName: made\\nVersion: 1.0'\n"
        "        wheel.writestr('made-1.0.dist-info/METADATA', metadata)\n"
        "        wheel.writestr('made-1.0.dist-info/WHEEL', 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true')\n"
        "        wheel.writestr('made-1.0.dist-info/RECORD', '')\n"
        "    return 'made-1.0-py3-none-any.whl'\n"
    )
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    files = {"made/pyproject.toml": pyproject("made", rest=system), "made/backend.py": backend}
    project.prepare(files | {"requirements.txt": "./made", "made/value": "1"})
    project.prepare({"app.py": "x = 1"})
    assert (project.steps, project.version_of("made")) == ([], "1")
    project.prepare({"made/value": "2"})
    assert project.version_of("made") == "2"


def test_uv_lock_decides_versions_and_commits(project, index):
    index.add("first", "1.0")
    commit = index.commit("cloned", "VERSION = 1")
    sources = f'[tool.uv.sources]\ncloned = {{git = "{index.url}/cloned/.git"}}'
    (project.folder / "pyproject.toml").write_text(pyproject("app", ["first", "cloned"], sources))
    subprocess.run([find_uv_bin(), "lock", "-q", "--no-cache"], cwd=project.folder, check=True)
    index.add("first", "2.0")
    project.lock = Lock(packages=[Package(requirement="first==2.0")]).text()
    index.commit("cloned", "VERSION = 2")
    assert project.prepare().pins() == [
        f"cloned @ git+{index.url}/cloned/.git@{commit}",
        "first==1.0",
    ]


def test_inline_metadata_stands_for_its_script(project, index):
    index.add("first")
    block = '# /// script\r\n# dependencies = ["first"]\r\n# ///\r\n'
    assert project.prepare({"app.py": f"\ufeff{block}", "requirements.txt": "absent"}).pins() == [
        "first==1.0"
    ]
    project.prepare({"app.py": block + "x = 1"})
    assert project.steps == []


def test_requirements_txt_counts_where_pyproject_toml_lists_nothing(project, index):
    index.add("first")
    broken = pyproject(rest='[build-system]\nrequires = ["uv_build"]\nbuild-backend = "uv_build"')
    assert project.prepare({"pyproject.toml": broken, "requirements.txt": "first"}).pins() == ["first==1.0"]
    assert "does not build" in project.warnings[0]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_requirements_saved_on_windows(project, index, encoding):
    index.add("first")
    wheel = write_wheel(project.folder / "my wheels", "own")
    text = f"first == 1.0 \\\r\n  ; os_name == 'posix'  # größer\r\n.\\my wheels\\{wheel.name}\r\n"
    pins = project.prepare({"requirements.txt": text.encode(encoding)}).pins()
    assert pins == ["first==1.0", f"./my wheels/{wheel.name}"]


def test_written_hashes_are_enforced(project, index):
    file, wrong = index.add("first"), "0" * 64
    project.prepare({"requirements.txt": "first"})
    assert (
        "does not have the hash"
        in project.failure({"requirements.txt": f"first==1.0 --hash=sha256:{wrong}"}).message
    )
    by_url = f"{index.index}/first/{file.name} --hash=sha256:"
    assert "hashes" in project.failure({"requirements.txt": by_url + wrong}).message
    lock = project.prepare({"requirements.txt": f"first==1.0 \\\n  --hash=sha256:{sha256(file)}"})
    assert lock.packages[0].hashes == [f"sha256:{sha256(file)}"]


@pytest.mark.parametrize("line", ["first", "./first-1.0-py3-none-any.whl"])
def test_a_file_that_changed_since_it_was_locked_is_refused(project, index, line):
    files = [index.add("first"), write_wheel(project.folder, "first")]
    project.prepare({"requirements.txt": line})
    for file in files:
        write_wheel(file.parent, "first", files={"first.py": "swapped = True"})
    with pytest.raises(Exception, match="does not have the hash"):
        project.move_to_a_new_node()


def test_the_newest_version_is_taken_although_it_has_no_wheel(project, index):
    index.add("first", "0.1")
    index.add("first", "5.0", sdist=True)
    index.add("second")
    project.prepare({"requirements.txt": "first\nsecond"})
    assert project.version_of("first") == "5.0"
    # Only the wheel comes from the shared cache.
    links = {file.name: file.stat().st_nlink for file in project.environment.glob("lib/*/site-packages/*.py")}
    assert links == {"first.py": 1, "second.py": 2}


@pytest.mark.parametrize(
    ("files", "code", "words"),
    [
        ({"requirements.txt": "first\nnumpy=2"}, "invalid", "numpy=2"),
        ({"requirements.txt": "-r gone.txt"}, "build_failed", "gone.txt"),
        ({"requirements.txt": "-e ../elsewhere"}, "build_failed", "outside the project"),
        ({"requirements.txt": "a @ git+ssh://127.0.0.1/a"}, "build_failed", "https://"),
        ({"pyproject.toml": "[project"}, "invalid", "pyproject.toml"),
        ({"pyproject.toml": pyproject("app", ["a b"])}, "invalid", "a b"),
        ({"app.py": "# /// script\n# dependencies = [\n# ///\n"}, "invalid", "app.py"),
    ],
)
def test_a_mistake_is_named(project, files, code, words):
    error = project.failure(files)
    assert error.code == code and words in error.message + error.detail
    assert "scratch" not in error.detail
