import subprocess
import sys
from pathlib import Path

from ppl import sandbox
from ppl.build.interpreters import OWN_PYTHON


def test_the_sandbox_can_be_turned_off(monkeypatch):
    monkeypatch.setenv("PPL_SANDBOX", "none")
    assert sandbox.level() == "none"
    assert sandbox.confined(["true"]) == ["true"]


def test_a_home_below_a_readable_folder_is_cut_out(tmp_path, monkeypatch):
    for name in ("opt/cuda", "opt/team/ppl", "opt/team/tools", "opt/user"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "opt/shortcut").symlink_to("team/ppl")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}/opt::/:relative")
    monkeypatch.setenv("PPL_HOME", str(tmp_path / "opt/team/ppl"))
    monkeypatch.setenv("HOME", str(tmp_path / "opt/user"))
    paths = [Path(path) for path in sandbox.system_paths()]
    overlapping = [path for path in paths if path.is_relative_to(tmp_path) or tmp_path.is_relative_to(path)]
    assert overlapping == [tmp_path / "opt/cuda", tmp_path / "opt/team/tools"]
    assert any(OWN_PYTHON.path.is_relative_to(path) for path in paths)
    assert Path("/etc") not in paths


def test_only_listed_variables_are_passed(monkeypatch):
    passed = ["LC_ALL", "https_proxy", "HF_ENDPOINT", "HF_HUB_OFFLINE", "HF_HUB_DISABLE_IMPLICIT_TOKEN"]
    withheld = ["PPL_TOKEN", "HF_TOKEN", "HF_HUB_TOKEN", "HF_HUB_CACHE", "NVIDIA_API_KEY", "PYTHONPATH"]
    for name in passed + withheld:
        monkeypatch.setenv(name, "1")
    variables = sandbox.environment(scratch=Path("/s"), cache=Path("/c"))
    assert [name for name in passed + withheld if name in variables] == passed
    assert (variables["HOME"], variables["TMPDIR"], variables["HF_HOME"]) == ("/s", "/s", "/c/huggingface")


def test_what_the_gateway_imports_stays_light():
    code = "import sys, ppl.build.node, ppl.formats.model, ppl.sandbox; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], check=True, stdout=-1, text=True).stdout.split()
    assert not {"ruamel.yaml", "lark", "cryptography", "tarfile", "uv"} & set(loaded)
