import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from ppl import sandbox
from ppl.build.interpreters import OWN_PYTHON
from ppl.sandbox import landlock

needs_landlock = pytest.mark.skipif(sandbox.level() != "full", reason="The kernel lacks a recent Landlock.")

TRY_EACH = """
import json, sys
outcomes = {}
for name, code in json.loads(sys.argv[1]).items():
    try:
        exec(code, {})
        outcomes[name] = "allowed"
    except PermissionError:
        outcomes[name] = "refused"
print(json.dumps(outcomes))
"""


def attempt(actions, scratch, read=()):
    command = sandbox.confined(
        [OWN_PYTHON.path, "-c", TRY_EACH, json.dumps(actions)], read=read, write=[scratch]
    )
    variables = sandbox.environment(scratch=scratch, cache=scratch)
    return json.loads(subprocess.run(command, cwd=scratch, env=variables, check=True, stdout=-1).stdout)


@pytest.fixture
def scratch(tmp_path):
    (tmp_path / "scratch").mkdir()
    (tmp_path / "source").mkdir()
    (tmp_path / "source/main.py").write_text("pass")
    (tmp_path / "login.json").write_text("{}")
    return tmp_path / "scratch"


@needs_landlock
def test_confined_code_can_do_its_work(scratch, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        actions = {
            "read its source": "open('../source/main.py').read()",
            "move its files": "import os; os.mkdir('d'); open('f', 'w').close(); os.rename('f', 'd/f')",
            "temporary files": "import tempfile; tempfile.TemporaryFile().write(b'x')",
            "devices": "open('/dev/null', 'w').write('x'); open('/dev/urandom', 'rb').read(1)",
            "multiprocessing": "import multiprocessing as m\nwith m.Pool(1) as p: p.map(abs, [-1])",
            "certificates": "import ssl; ssl.create_default_context()",
            "network": f"import socket; socket.create_connection({server.getsockname()}).close()",
        }
        assert attempt(actions, scratch, [tmp_path / "source"]) == dict.fromkeys(actions, "allowed")


@needs_landlock
def test_confined_code_reaches_nothing_else(scratch, tmp_path):
    abstract = f"\0ppl-test-{os.getpid()}"
    actions = {
        "read a neighbour": "open('../login.json')",
        "list the folder above": "import os; os.listdir('..')",
        "write its source": "open('../source/main.py', 'a')",
        "truncate its source": "import os; os.truncate('../source/main.py', 0)",
        "follow a link out": "import os; os.symlink('../login.json', 'link'); open('link')",
        "signal its parent": f"import os; os.kill({os.getpid()}, 0)",
        "its parent's variables": f"open('/proc/{os.getpid()}/environ').read()",
        "an abstract socket": f"import socket; socket.socket(socket.AF_UNIX).connect({abstract!r})",
    }
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(abstract)
        server.listen()
        assert attempt(actions, scratch, [tmp_path / "source"]) == dict.fromkeys(actions, "refused")


@pytest.mark.skipif(landlock.abi() < 9, reason="This kernel's Landlock does not cover socket files.")
def test_a_socket_file_outside_is_refused(scratch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("control")
        server.listen()
        connect = "import socket; socket.socket(socket.AF_UNIX).connect('../control')"
        assert attempt({"connect": connect}, scratch) == {"connect": "refused"}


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
