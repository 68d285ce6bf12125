"""The manual's GitHub Actions file is valid, and its own scripts take a pull request from start to end."""

import re
import shutil
import subprocess

import pytest
from ruamel.yaml import YAML

from harness import PATIENCE, post
from ppl.docs import registry
from prerequisites import missing

FILES = dict(
    re.findall(r"cat > (\S+) <<'EOF'\n(.*?)^EOF$", registry.get("flows/pull-request").content, re.S | re.M)
)
WORKFLOW = ".github/workflows/ppl.yml"
JOB = YAML(typ="safe").load(FILES[WORKFLOW])["jobs"]["ppl"]
TITLE = """--yes "; touch owned; echo '$(touch owned)' `touch owned`"""
# The events in which each condition holds.
CONDITIONS = {
    None: {"pushed", "merged", "closed"},
    "github.event.action != 'closed' || github.event.pull_request.merged": {"pushed", "merged"},
    "github.event.action != 'closed'": {"pushed"},
    "github.event.pull_request.merged": {"merged"},
    "always() && github.event.action == 'closed'": {"merged", "closed"},
}


def test_actionlint_accepts_it():
    if not shutil.which("actionlint"):
        missing("actionlint is not on PATH")
    done = subprocess.run(["actionlint", "-"], input=FILES[WORKFLOW], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_no_script_has_anything_written_into_it():
    assert not [step for step in JOB["steps"] if "${{" in step.get("run", "")]


@pytest.mark.slow
def test_two_pull_requests(workspace):
    workspace.person("runtime create public --protected --yes")
    ci, summary = workspace.agent("ci-cd"), workspace.folder.parent / "summary"
    for name, content in FILES.items():
        workspace.write(name, content)

    def happens(event, number):
        """Runs the steps after the checkout and the install. Gives the last word of the run's summary."""
        summary.write_text("nothing\n")
        variables = {"LEASE": f"shop-pr-{number}", "TITLE": TITLE, "GITHUB_STEP_SUMMARY": summary}
        for step in JOB["steps"][2:]:
            if event in CONDITIONS[step.get("if")]:
                script = ["bash", "-eo", "pipefail", "-c", step["run"]]
                place = {"cwd": workspace.folder, "env": ci.environment(variables)}
                subprocess.run(script, **place, check=True, timeout=PATIENCE)
        return summary.read_text().split()[-1]

    first, second = happens("pushed", 1), happens("pushed", 2)
    workspace.write("quotes.py", FILES["quotes.py"].replace("5 + 2", "3 + 3"))
    assert happens("pushed", 2) == second
    assert [post(url, 1) for url in (first, second)] == [(200, 7), (200, 6)]
    happens("closed", 1)
    assert [post(url, 1)[0] for url in (first, second)] == [404, 200]
    proposal = ci("proposal", "get", happens("merged", 2).rpartition("/")[2])
    assert proposal["reason"] == f"Merged shop-pr-2: {TITLE}" and not (workspace.folder / "owned").exists()
    assert post(second, 1)[0] == 404 and ci("lease list")["count"] == 0
    assert workspace.person("proposal", "approve", proposal["id"], "--yes")["status"] == "approved"
    assert workspace.person("backend call shipping --data 1")["output"] == 6
