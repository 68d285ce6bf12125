"""The less usual places and spellings in which a project says what it needs."""

import subprocess

import pytest
from uv import find_uv_bin

from package_hosts import fill, package, pyproject
from ppl.build.declaration import find_declaration
from ppl.build.hints import read_hints
from ppl.build.interpreters import OWN_PYTHON, nearest_minor
from ppl.errors import PplError


def script(metadata):
    return "".join(f"# {line.strip()}\n" for line in ["/// script", *metadata.strip().splitlines(), "///"])


def test_a_scripts_sources_are_heeded(project, index, new_host):
    special = new_host()
    special.add("tensors", "1.0+cpu")
    index.add("tensors", "2.0")
    index.add("core", "2.0")
    metadata = f"""
        dependencies = ["tensors", "core"]
        [tool.uv.sources]
        tensors = {{index = "cpu"}}
        core = {{path = "."}}
        [[tool.uv.index]]
        name = "cpu"
        url = "{special.index}"
        explicit = true
    """
    lock = project.prepare({"app.py": script(metadata)} | package("core", ""))
    assert lock.pins() == ["tensors==1.0+cpu", "core==1.0 (in src)"]


def test_a_scripts_own_lock_decides_versions(project, index):
    index.add("first", "1.0")
    fill(project.folder, {"app.py": script('dependencies = ["first"]')})
    command = [find_uv_bin(), "lock", "-q", "--no-cache", "--script", "app.py"]
    subprocess.run(command, cwd=project.folder, check=True)
    index.add("first", "2.0")
    assert project.prepare().pins() == ["first==1.0"]


def test_pips_editable_git_and_prereleases(project, index):
    index.add("first", "1.0")
    index.add("first", "2.0rc1")
    commit, url = index.commit("cloned", ""), f"git+{index.url}/cloned/.git"
    lock = project.prepare({"requirements.txt": f"--pre\nfirst\n-e {url}@{commit}#egg=cloned"})
    assert lock.pins() == [f"cloned @ {url}@{commit}#egg=cloned", "first==2.0rc1"]


def test_a_requirements_file_that_is_passed_over_is_named(project, index):
    index.add("first")
    files = {"pyproject.toml": pyproject("app", ["first"]), "requirements.txt": "absent"}
    assert project.prepare(files).pins() == ["first==1.0"]
    assert project.warnings == ["requirements.txt is not read, since pyproject.toml lists the dependencies."]


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": "[tool.poetry.dependencies]\nfirst = '*'"},
        {"pyproject.toml": "[build-system]\nrequires = ['setuptools']", "setup.py": ""},
    ],
)
def test_older_places_count_only_where_nothing_else_lists_dependencies(tmp_path, files):
    fill(tmp_path, files)
    assert find_declaration(tmp_path, "app.py").name == "pyproject.toml"
    assert find_declaration(tmp_path, "app.py").file
    fill(tmp_path, {"requirements.txt": "first"})
    assert find_declaration(tmp_path, "app.py").name == "requirements.txt"


def test_an_open_range_of_pythons_means_the_one_nearest_the_servers():
    own = int(OWN_PYTHON.minor.removeprefix("3."))
    assert nearest_minor(f">=3.{own + 2}").startswith(f"==3.{own + 2}.*")
    assert f"==3.{own - 1}.*" in nearest_minor(f"<3.{own}")


def test_a_functions_missing_module_is_named_with_where_to_declare_it(project):
    project.prepare({"app.py": "import yaml\ndef read(text: str) -> yaml.Node: ..."})
    with pytest.raises(PplError) as caught:
        read_hints(project.folder, project.environment, "app.py:read", project.node)
    assert caught.value.detail.endswith("The package pyyaml provides yaml. Add it to requirements.txt.")
