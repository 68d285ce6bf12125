import os
import subprocess
import tarfile

import pytest

from ppl.client import Client
from scenes import SUFFIX, call, chain, data, publish, release
from wheels import write_wheel

pytestmark = pytest.mark.in_process


@pytest.fixture
def agent(workspace):
    return workspace.agent()


def stored(workspace):
    return sorted(
        path.name for folder in ("blobs", "uploads") for path in (workspace.home / folder).iterdir()
    )


def test_promote_keeps_the_id_and_moves_the_tags(workspace, agent):
    first = release(workspace, "tagged", tags=["latest", "1.10"])
    second = publish(agent, "tagged", "value.lower()", tags=["latest"])
    assert (second["number"], second["status"], second["tags"]) == (2, "prerelease", [])
    assert agent("component get tagged")["version_id"] == first["id"]
    assert agent("component get tagged@newest")["version_id"] == second["id"]
    promoted = workspace.person("component promote --yes", cwd=workspace.folder / "tagged")
    assert (promoted["id"], promoted["status"]) == (second["id"], "released")
    assert [version["tags"] for version in agent("component versions tagged")] == [["1.10"], ["latest"]]
    assert agent("component get tagged --version 1.10")["id"] == first["id"]
    assert workspace.person.fails("component promote tagged --yes")["code"] == "conflict"


def test_an_overwrite_keeps_the_history_and_leaves_a_deployment_alone(workspace, agent):
    version = release(workspace, "fixed", "'old'")
    chain(agent, "fixing", "fixed", "--deploy")
    workspace.write_component("fixed", "'new'")
    replaced = workspace.person(f"component publish fixed --overwrite {version['id']} --yes")
    assert (replaced["id"], replaced["number"]) == (version["id"], 1)
    whole = agent(f"component get fixed --version {version['id']}")
    assert [old["digest"] for old in whole["history"]] == [version["digest"]] != [whole["digest"]]
    agent("backend restart fixing")
    assert call(agent, "fixing", "") == "old"
    agent("backend deploy fixing")
    assert call(agent, "fixing", "") == "new"
    agent("backend rollback fixing")
    assert call(agent, "fixing", "") == "old"


@pytest.mark.parametrize(
    ("code", "files", "expected", "cause"),
    [
        ("def process(value:\n    return value", {}, "build_failed", "main.py"),
        ("value", {"component.yml": "name: broken\nwroker: {}\n"}, "invalid", "worker"),
        ("value", {"src/requirements.txt": "numpy=1\n"}, "invalid", "numpy=1"),
        ("value", {"tests.yml": "- {input: a, expect: b}\n"}, "test_failed", 'expected "b"'),
        (
            "1 / 0\ndef process(value): return value",
            {"tests.yml": "- input: a\n"},
            "test_failed",
            "ZeroDivisionError",
        ),
    ],
)
def test_a_failed_publish_names_its_cause_and_leaves_nothing(
    workspace, agent, request, code, files, expected, cause
):
    name, before = f"broken{request.node.callspec.indices['code']}", stored(workspace)
    error = agent.fails("component", "publish", workspace.write_component(name, code, files=files))
    assert error["code"] == expected
    assert cause in error["detail"] + str(error["fields"])
    assert agent("component list --query broken")["count"] == 0
    assert stored(workspace) == before


def test_cases_and_trial_runs(workspace, agent):
    cases = """
        - {input: [7, 2], expect: [3.5, 1]}
        - {input: [1, 3], expect: [0.33, 1], tolerance: 0.01}
        - {input: [1, 0], error: ZeroDivisionError}
        - {input: [1, 1], parameters: {scale: 4}, expect: [4, 0]}
    """
    folder = workspace.write_component(
        "divide",
        "def process(a, b):\n    return config.scale * a / b, a % b",
        ["Int64", "Int64"],
        ["Double", "Int64"],
        config_schema={"scale": {"type": "Int64", "default": 1}},
        files={"tests.yml": cases},
    )
    assert agent("component test divide")["passed"] == 4
    assert agent("component run divide --data [9,2] --param scale=2")["output"] == [9.0, 1]
    assert "found 2.5" in agent.fails("component run divide --data [9,2.50]")["detail"]
    assert agent.fails("component run divide --data 9")["code"] == "type_mismatch"
    assert agent.fails("component run divide --data [9,0]")["code"] == "component_error"
    assert agent("component list --query divide")["count"] == 0
    assert agent("component", "publish", folder)["tests_passed"] == 4
    assert agent("component get divide --version 1")["tests"]["passed"] == 4


def test_45_records_and_25_versions(workspace, agent):
    for number in range(45):
        data(agent.post("backend create", {"name": f"many {number}"}))
    page = agent("backend list --query many")
    assert (page["count"], len(page["items"]), page["items"][0]["name"]) == (45, 20, "many 44")
    assert [row["name"] for row in agent("backend list --query many --offset 43")["items"]] == [
        "many 1",
        "many 0",
    ]
    assert agent("backend list --query many --limit 0") == {"count": 45, "items": []}
    assert len(workspace.person("backend list")["items"]) >= 45
    client = Client(workspace.url, agent.token)
    for number in range(25):
        folder = workspace.write_component("often", f"value * {number}")
        client.call("component publish", package=client.upload("component publish", folder))
    assert [version["number"] for version in agent("component versions often")] == list(range(6, 26))
    assert len(agent("component versions often --limit 30")) == 25


def test_the_documented_jq_lines(workspace, agent):
    workspace.person("runtime create staging --yes")
    publish(agent, "Detect Objects")
    newest = publish(agent, "Detect Objects", "value")
    publish(agent, "Detect Objects Fast")
    script = """
        id=$(ppl component list --query=detect-objects |
            jq -r '.items[] | select(.name=="detect_objects") | .id')
        ppl component versions $id | jq -r '.[-1].id'
        ppl runtime list --query=staging | jq -r '.items[0].id'
    """
    printed = subprocess.run(
        ["sh", "-e", "-c", script], env=agent.environment(), capture_output=True, text=True
    )
    assert printed.stdout.split() == [newest["id"], agent("runtime get staging")["id"]]
    names = [row["name"] for row in agent("component list --query DETECT_OBJECTS")["items"]]
    assert names == ["detect_objects", "detect_objects_fast"]
    assert agent("component list --query 'detcet objects'")["items"][0]["name"] == "detect_objects"
    assert agent("component list --query %")["count"] == 0


def test_search_by_type(agent):
    publish(agent, "measure", "[1.0]", "Image", "[Double]")
    publish(agent, "head", "value[0]", "[t]", "t")

    def found(flags):
        return [row["signature"] for row in agent(f"component list {flags}")["items"]]

    assert found("--accepts Image") == ["Image -> [Double]"]
    assert found("--accepts [Int64]") == ["[t] -> t"]
    assert found("--accepts Image --produces [t]") == ["Image -> [Double]"]
    assert found("--accepts Bytes") == []
    assert "accepts" in agent.fails("component list --accepts Imagee")["fields"]


def test_private_files_and_virtual_environments_are_not_packed(workspace, agent):
    clean = publish(agent, "tidy")
    for name in (".env", ".env.local", ".git/config", "venv/pyvenv.cfg", "venv/lib/module.py"):
        workspace.write(f"tidy/{name}", "MARKER")
    assert agent("component publish tidy")["digest"] == clean["digest"]
    with tarfile.open(workspace.home / "blobs" / clean["digest"]) as package:
        assert {member.name for member in package if member.isfile()} == {"component.yml", "src/main.py"}
    os.symlink("/etc/hostname", workspace.folder / "tidy" / "outside")
    error = agent.fails("component publish tidy")
    assert error["code"] == "invalid" and "outside" in str(error["fields"])


def test_files_saved_on_windows_and_scalars_kept_as_typed(workspace, agent):
    manifest = """name: windows
worker:
  input_type: String
  output_type: [String]
  config_schema:
    a: {type: String, default: 1.10}
    b: {type: String, default: no}
    c: {type: String, default: 010}
"""
    folder = workspace.write_component(
        "windows", "import pinned\ndef process(value): return [config.a, config.b, config.c]"
    )
    wheel = write_wheel(folder, "pinned")
    for name, text in (("component.yml", manifest), ("src/requirements.txt", f"# local\n./{wheel.name}\n")):
        (folder / name).write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert agent("component run windows --data '\"\"'")["output"] == ["1.10", "no", "010"]
    (folder / "component.yml").write_text(manifest + "name: again\n")
    assert "component.yml" in str(error := agent.fails("component publish windows")) and "9" in str(
        error["fields"]
    )


def test_two_vertices_pin_different_versions_of_one_package(workspace, agent):
    for number in ("1.0", "2.0"):
        folder = workspace.write_component(
            f"pin{number[0]}", "import clash\ndef process(value): return value + clash.VERSION"
        )
        workspace.write(
            f"{folder.name}/src/requirements.txt", f"./{write_wheel(folder, 'clash', number).name}"
        )
    workspace.write(
        "pins.yml", "name: pins\nvertices: {a: ./pin1, b: ./pin2}\nedges: [input -> a -> b -> output]"
    )
    agent("backend apply pins.yml --deploy")
    assert call(agent, "pins", "") == "1.02.0"


def test_pull_gives_back_what_was_published(workspace, agent):
    version = publish(agent, "pulled", config_schema=SUFFIX, files={"README.md": "Grüße 🎉"})
    agent("component pull pulled again")
    assert agent("component publish again")["digest"] == version["digest"]
    assert agent("component get pulled")["read_me"] == "Grüße 🎉"


def test_diff_shows_what_a_version_changed(agent):
    for code in ("value + 'one'", "value + 'two'", "value + 'three'"):
        publish(agent, "grown", code)

    def changed(flags):
        found = agent(f"component diff grown {flags}")
        lines = [line for section in found["changes"] for line in section["lines"] if "value + " in line]
        return found["against"], found["version"], [line[0] + line.split("'")[1] for line in lines]

    assert changed("") == (2, 3, ["-two", "+three"])
    assert changed("--against 1") == (1, 3, ["-one", "+three"])
    assert changed("--version 1") == (None, 1, ["+one"])
    assert agent.fails("component diff grown --against 9")["code"] == "not_found"


def test_a_dry_run_and_a_retry_publish_nothing_more(workspace, agent):
    workspace.write_component("once", "value")
    before = stored(workspace)
    assert agent("component publish once --dry-run")["dry_run"] is True
    assert (agent.fails("component get once")["code"], stored(workspace)) == ("not_found", before)
    first = agent("component publish once --idempotency-key k1")
    assert agent("component publish once --idempotency-key k1") == first
    assert len(agent("component versions once")) == 1
    workspace.write_component("once", "value * 2")
    assert agent.fails("component publish once --idempotency-key k1")["code"] == "conflict"


def test_a_label_set_by_hand_outlives_a_publish(agent):
    publish(agent, "labelled", description="First")
    agent("component update labelled --display-name Mine")
    publish(agent, "labelled", description="Second")
    assert agent("component get labelled --fields display_name,description") == {
        "display_name": "Mine",
        "description": "Second",
    }
