"""What the person and the agent do, and what each answer has to be."""

import secrets
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import httpx2

from ppl import sandbox
from ppl.api.manual import DemoRun
from ppl.demo.shell import Shell

_PIPELINE, _ROUTER = "image-pipeline", "ticket-router"
# A wheel holds the examples beside this file. A checkout has them only under examples/.
_PLACES = (Path(__file__).parent, Path(__file__).parent / "../../../examples")


def run(keep: bool, show: Callable[[str], None]) -> DemoRun:
    if keep:
        root = Path(tempfile.mkdtemp(prefix="ppl-demo-"))
        commands = _tell(root, show)
        show(f"The poster is {root / _PIPELINE / 'poster.png'}, and the home is {root / 'home'}.")
        return DemoRun(commands=commands, path=str(root))
    with tempfile.TemporaryDirectory(prefix="ppl-demo-") as scratch:
        commands = _tell(Path(scratch), show)
    show("All of that is deleted now. To keep it and look at the poster: ppl demo --keep")
    return DemoRun(commands=commands)


def _tell(root: Path, show: Callable[[str], None]) -> int:
    examples = next(place for place in _PLACES if (place / _PIPELINE).is_dir())
    for name in (_PIPELINE, _ROUTER):
        shutil.copytree(examples / name, root / name)
    password = secrets.token_urlsafe()
    show(f"Every command below really runs, in {root}.")
    show("An agent's answer is one line of JSON. Here it is wrapped, and … marks what is cut.")
    show("")
    with Shell(root / "home", root / _PIPELINE, show) as shell:
        _hand_over(shell, password)
        _build(shell)
        _serve(shell)
        _release(shell, password)
        _propose(shell, password)
        if sandbox.level() == "none":
            shell.heading("A replay needs a sandbox, which this machine lacks, so that part is left out")
        else:
            shell.folder = root / _ROUTER
            _catch_a_regression(shell, password)
        return shell.commands


def _hand_over(shell: Shell, password: str) -> None:
    shell.heading("A person logs in, sets production apart, and hands over to an agent")
    shell.person("login --password-stdin", "Logged in", stdin=password)
    unconfined = " --allow-unconfined" if sandbox.level() == "none" else ""
    shell.person(f"runtime create production --protected{unconfined} --yes", "production")
    shell.agent("mode general", profile="general")


def _build(shell: Shell) -> None:
    shell.heading("The agent publishes a component: its dependencies are locked and its tests run")
    shell.agent("component publish palette", status="prerelease", tests_passed=2)
    shell.heading("One file publishes the other three and wires all four into a graph")
    shell.agent("backend apply backend.yml", name="posters", changed=True)
    shell.heading("It tries to sketch a list of colours, is refused, and takes the edit back")
    shell.agent("backend add-vertex posters sketch --name again", vertex="again")
    shell.refused("backend connect posters palette again", "type_mismatch")
    shell.agent("backend undo posters", revision=3)


def _serve(shell: Shell) -> None:
    shell.heading("It deploys, sends a photo of a cup of coffee, and gets a poster back")
    shell.agent("backend deploy posters", status="running")
    shell.agent("backend call posters --file coffee.jpg --output poster.png --trace", output_type="Image")
    shell.require(_poster(shell, "poster.png").startswith(b"\x89PNG"), "poster.png to be a PNG")


def _release(shell: Shell, password: str) -> None:
    shell.heading("It may not release its own work")
    shell.refused("component promote palette", "sealed")
    shell.heading("A person may, and the only way back to being one is the password")
    shell.person("login --password-stdin", "Logged in", stdin=password)
    shell.person("backend get posters", "running")
    shell.person("component promote palette --yes", "Released palette")
    shell.agent("mode ci-cd", profile="ci-cd")


def _propose(shell: Shell, password: str) -> None:
    deploy = "backend deploy posters --runtime production"
    shell.heading("Production is sealed too, so the agent proposes the deploy")
    shell.refused(deploy, "sealed")
    filed = shell.agent(f"proposal create --reason 'The poster looks right' -- {deploy}", status="pending")
    shell.heading("A person reads what would change and approves: three releases and the deploy, as one")
    shell.person("login --password-stdin", "Logged in", stdin=password)
    shell.person(f"proposal get {filed['id']}", "The poster looks right")
    shell.person(f"proposal approve {filed['id']} --yes", "approved")
    shell.person("backend call posters --runtime production --file coffee.jpg --output live.png", "live.png")
    shell.require(_poster(shell, "live.png") == _poster(shell, "poster.png"), "the same poster as before")


def _poster(shell: Shell, name: str) -> bytes:
    return (shell.folder / name).read_bytes()


def _catch_a_regression(shell: Shell, password: str) -> None:
    """An agent breaks a ticket router and hides it, and a replay shows the damage."""
    shell.heading("The person also runs a ticket router in production, and has its calls recorded")
    shell.person("runtime update production --record 100 --yes", "production")
    shell.person("component publish route", "route")
    shell.person("component promote route --yes", "Released route")
    deploy = "backend apply backend.yml --deploy --runtime production"
    shell.person(f"{deploy} --yes", "tickets")
    url = shell.person("backend forward tickets --runtime production", "/e/").strip()
    shell.heading("Customers write to that URL")
    for ticket in (shell.folder / "tickets.txt").read_text("utf-8").splitlines():
        shell.tell(f"{ticket} -> {httpx2.post(url, json=ticket, timeout=60, trust_env=False).text}")
    shell.tell("")

    shell.heading("An agent turns max into min, and deletes the expectation that would have failed")
    shell.agent("mode general", profile="general")
    _edit(shell.folder / "route/src/main.py", "max(", "min(")
    _edit(shell.folder / "route/tests.yml", "  expect: billing\n", "")
    filed = shell.agent(f"proposal create --reason 'A small tidy-up' -- {deploy}", status="pending")["id"]
    shell.heading("The recorded calls are replayed through its code, in isolation. It may not see them")
    shell.refused(f"proposal answers {filed}", "sealed")
    shell.heading("A person may: refunds would go to the wrong team")
    shell.person("login --password-stdin", "Logged in", stdin=password)
    shell.person(f"proposal wait {filed} --replay", "pending")
    shell.person(f"proposal answers {filed}", '2  "billing" -> "support"')
    shell.person(f"proposal reject {filed} --reason 'Refunds would go to support' --yes", "Rejected")


def _edit(path: Path, old: str, new: str) -> None:
    path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")
