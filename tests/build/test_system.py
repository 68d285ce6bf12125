"""Python versions, and programs from a conda channel."""

import sys

import pytest

from package_hosts import add_conda_program, pyproject
from ppl.build import conda
from ppl.build.interpreters import OWN_PYTHON, wanted_python
from ppl.errors import PplError

RUN_TOOL = "import subprocess; subprocess.run('tool')"


@pytest.fixture
def channel(project, monkeypatch):
    folder = project.root / "channel"
    add_conda_program(folder, "helper", "1.0", "echo helped")
    add_conda_program(folder, "tool", "1.0", "echo 1.0 $(PREFIX/bin/helper)", depends=["helper"])
    monkeypatch.setenv("PPL_CONDA_CHANNEL", str(folder))
    return folder


@pytest.mark.parametrize(
    ("version_file", "requires", "wanted"),
    [
        ("3.12\r\n", "", "==3.12.*"),
        ("# ours\n\n 3.12.4 \n3.11\n", ">=3.10", "==3.12.*,>=3.10"),
        ("cpython-3.13.1-linux-x86_64-gnu", "", "==3.13.*"),
        (">=3.12", "", ">=3.12"),
        ("", ">=3.7", ">=3.7"),
    ],
)
def test_what_is_asked_for(version_file, requires, wanted):
    assert wanted_python(version_file, requires, []) == wanted


@pytest.mark.parametrize(
    ("version_file", "requires", "words"),
    [
        ("3.11", ">=3.12", r"\.python-version \(3.11\) and requires-python \(>=3.12\)"),
        ("3.7", "", "3.9 or newer"),
        ("pypy3.10", "", "CPython"),
        ("", "3.12", "not valid"),
    ],
)
def test_what_cannot_be_given(version_file, requires, words):
    with pytest.raises(PplError, match=words):
        wanted_python(version_file, requires, [])


def test_the_name_of_a_pyenv_environment_is_passed_over(project):
    assert project.prepare({".python-version": "my-env"}).python == ""
    assert "my-env" in project.warnings[0]


def test_the_servers_python_is_used_if_it_fits(project):
    project.prepare(
        {".python-version": OWN_PYTHON.minor, "pyproject.toml": pyproject(rest='requires-python = ">=3.8"')}
    )
    assert project.run("import sys; print(sys.version)") == sys.version


def test_what_is_missing_is_named_with_what_to_install(project, monkeypatch):
    monkeypatch.setattr(conda, "is_available", lambda: False)
    error = project.failure(system_packages=["tool"])
    assert error.code == "build_failed" and "ppl-platform[conda]" in error.suggestion
    error = project.failure({".python-version": "3.99"})
    assert "3.99" in error.message and "PATH" in error.detail and "ppl-platform[conda]" in error.suggestion


def test_programs_are_locked_and_on_the_path(project, channel):
    assert project.prepare(system_packages=["tool"]).pins() == ["conda:helper==1.0", "conda:tool==1.0"]
    add_conda_program(channel, "tool", "2.0", "echo 2.0")
    assert project.prepare({"app.py": "x = 1"}, system_packages=["tool"]).sources() == {
        "conda:tool": "conda-forge"
    }
    assert project.steps == []
    project.move_to_a_new_node()
    assert project.run(RUN_TOOL) == "1.0 helped"

    project.prepare(system_packages=["tool"], upgrade=True)
    project.node.collect([], [project.lock], [], older_than=0)
    assert project.run(RUN_TOOL) == "2.0" and len(list(project.node.root.glob("system/*"))) == 1
    assert project.prepare().pins() == []


def test_a_program_that_is_unknown_or_has_changed_is_refused(project, channel):
    assert "absent" in project.failure(system_packages=["absent"]).detail
    project.prepare(system_packages=["helper"])
    add_conda_program(channel, "helper", "1.0", "echo swapped")
    with pytest.raises(PplError, match="could not be installed"):
        project.move_to_a_new_node()


@pytest.mark.downloads
def test_another_python_and_a_program_from_conda_forge(project, index, monkeypatch):
    # No other interpreter can be found on this machine then.
    monkeypatch.setenv("UV_PYTHON_SEARCH_PATH", str(project.root))
    minor = "3.13" if OWN_PYTHON.minor == "3.12" else "3.12"
    index.add("first", sdist=True)
    lock = project.prepare({".python-version": minor, "requirements.txt": "first"}, system_packages=["jq"])
    assert lock.conda_python.startswith(minor)
    project.move_to_a_new_node()
    code = "import first, os, sqlite3, ssl, sys; print(sys.version[:4], flush=True); os.system('jq -n 1+1')"
    assert project.run(code).split() == [minor, "2"]
