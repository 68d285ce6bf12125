import shutil
import subprocess

import pytest

from ppl import limits, sandbox
from ppl.archive import pack
from ppl.build.build import build_folder
from ppl.build.dependencies import LockOptions
from ppl.build.node import NodeState
from ppl.errors import PplError
from wheels import write_sdist, write_wheel

MANIFEST = "name: x\nworker:\n  input_type: String\n  output_type: String\n"
RUN = "\nfrom ppl.worker import run\nrun(lambda text: text)\n"

needs_landlock = pytest.mark.skipif(sandbox.level() == "none", reason="The kernel lacks Landlock.")


class Workshop:
    def __init__(self, root):
        self.root, self.folder, self.log = root, root / "component", []
        self.node = self.new_node("node")

    def new_node(self, name):
        return NodeState(self.root / name, lambda digest: self.root / "package.tar")

    def build(self, main=RUN, files=None, previous_lock=""):
        for name, text in {"component.yml": MANIFEST, "src/main.py": main, **(files or {})}.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text, encoding="utf-8")
        with (self.root / "package.tar").open("wb") as stream:
            self.digest = pack(self.folder, stream, limits.PACKAGE, ignore=True)
        self.log.clear()
        return build_folder(
            self.root / "package.tar",
            self.digest,
            self.node,
            LockOptions(previous=previous_lock),
            lambda *line: self.log.append(line),
        )

    def failure(self, main=RUN, files=None):
        with pytest.raises(PplError) as caught:
            self.build(main, files)
        assert caught.value.code == "build_failed"
        assert not [*self.node.root.glob("sources/*"), *self.node.root.glob("scratch/*")]
        return caught.value

    def run(self, node, lock, code):
        python = node.environment(self.digest, lock) / "bin/python"
        return subprocess.run([python, "-c", code], check=True, stdout=-1, text=True).stdout.strip()


@pytest.fixture
def shop(tmp_path, monkeypatch, no_settings):
    (tmp_path / "index").mkdir()
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "index"))
    return Workshop(tmp_path)


def test_a_plain_component_builds_without_uv_and_without_running(shop):
    files = {"README.md": "\ufeffHi\r\n", "tests.yml": "- {input: a, expect: a}", "requirements.txt": "x==1"}
    build = shop.build("raise SystemExit('ran')" + RUN, files)
    assert (build.lock, build.readme, len(build.cases)) == ("", "Hi\n", 1)
    assert build.warnings == ["requirements.txt is not read; move it to src/requirements.txt."]
    assert shop.log == [("step", "Checking the component")]
    assert shop.run(shop.node, "", "import importlib.util as u; print(u.find_spec('pytest'))") == "None"


def test_a_lock_is_portable_and_is_kept_while_the_requirements_are(shop):
    write_wheel(shop.root / "index", "inner", "2.0")
    wheel = write_wheel(shop.folder / "src/my wheels", "outer", requires=["inner"])
    files = {"src/requirements.txt": f"\ufeffmy wheels/{wheel.name}\r\n", "uv.toml": "not = [toml"}
    lock = shop.build("import outer, inner" + RUN, files).lock
    assert "inner==2.0" in lock and lock.count("sha256:") == 2 and str(shop.root) not in lock
    other = shop.new_node("other")
    assert shop.run(other, lock, "import inner; print(inner.VERSION)") == "2.0"
    assert list(other.environment(shop.digest, lock).rglob("outer.*.pyc"))

    assert shop.build("import outer" + RUN, files, lock).lock == lock
    assert shop.log == [("step", "Checking the component")]

    write_wheel(wheel.parent, "outer", requires=["inner"], files={"outer.py": "VERSION = 'new'"})
    assert (
        shop.run(shop.node, shop.build(RUN, files, lock).lock, "import outer; print(outer.VERSION)") == "new"
    )


def test_a_pin_that_does_not_exist_is_named(shop):
    assert "absent" in shop.failure(files={"src/requirements.txt": "absent==1.0"}).detail


def test_a_dependency_cannot_bring_in_a_path(shop):
    outside = write_wheel(shop.root / "elsewhere", "inner")
    wheel = write_wheel(shop.folder / "src", "outer", requires=[f"inner @ {outside.as_uri()}"])
    assert outside.name in shop.failure(files={"src/requirements.txt": wheel.name}).detail


@needs_landlock
def test_package_code_runs_confined(shop):
    shop.node.package_cache.mkdir(parents=True)
    marker = shop.node.package_cache / "marker"
    write = f"try: open({str(marker)!r}, 'w')\nexcept PermissionError: print('was refused')\n"
    files = {"hook.pth": f"import sys; exec({write!r})\nextra\n", "extra/hooked.py": ""}
    write_sdist(shop.root / "index", "plain", files=files, script=write)
    assert "plain==1.0" in shop.build(files={"src/requirements.txt": "plain==1.0"}).lock
    assert not marker.exists()


def test_a_build_script_that_hangs_is_ended(shop, monkeypatch):
    monkeypatch.setenv("PPL_MAX_BUILD_SECONDS", "1")
    sdist = write_sdist(shop.folder / "src", "slow", script="import time; time.sleep(60)")
    assert "within 1 seconds" in shop.failure(files={"src/requirements.txt": sdist.name}).message


def test_a_full_disk_is_not_blamed_on_the_requirements(shop):
    sdist = write_sdist(shop.folder / "src", "big", script="open('/dev/full', 'wb', 0).write(b'x')")
    with pytest.raises(PplError) as caught:
        shop.build(files={"src/requirements.txt": sdist.name})
    assert caught.value.code == "unavailable" and "No space left" in caught.value.detail


def test_every_file_must_compile(shop):
    error = shop.failure("def f(:" + RUN, {"src/unused/old.py": "\nreturn", "src/nul.py": "\0"})
    assert set(error.fields) == {"src/main.py", "src/unused/old.py", "src/nul.py"}
    assert error.fields["src/unused/old.py"] == "src/unused/old.py:2: 'return' outside function"


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-32"])
def test_an_encoding_that_python_cannot_read_is_named(shop, encoding):
    (shop.folder / "src").mkdir(parents=True)
    (shop.folder / "src/other.py").write_text("x = 1", encoding=encoding)
    assert f"saved as {encoding[:6].upper()}" in shop.failure().fields["src/other.py"]


def test_a_main_file_outside_src_is_pointed_out(shop):
    error = shop.failure(files={".pplignore": "src/main.py", "main.py": RUN})
    assert "inside src/" in error.detail and list(error.fields) == ["src/main.py"]


@pytest.mark.downloads
def test_code_is_compiled_by_the_python_that_it_asks_for(shop):
    assert shop.build("type Text = str" + RUN, {".python-version": "3.13"}).manifest.name == "x"
    shutil.rmtree(shop.node.root / "sources")
    newer = "match 1:\n  case _: pass"
    assert "src/main.py" in shop.failure(newer + RUN, {".python-version": "3.9"}).fields
