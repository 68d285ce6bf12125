"""What the person and the agent do, and what each answer has to be."""

import secrets
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from ppl import sandbox
from ppl.api.manual import DemoRun
from ppl.demo import regression
from ppl.demo.shell import Shell

_EXAMPLE = "image-pipeline"
# A wheel holds the examples beside this file. A checkout has them only under examples/.
_PLACES = (Path(__file__).parent, Path(__file__).parent / "../../../examples")


def run(keep: bool, show: Callable[[str], None]) -> DemoRun:
    if keep:
        root = Path(tempfile.mkdtemp(prefix="ppl-demo-"))
        commands = _tell(root, show)
        show(f"The poster is {root / _EXAMPLE / 'poster.png'}, and the home is {root / 'home'}.")
        return DemoRun(commands=commands, path=str(root))
    with tempfile.TemporaryDirectory(prefix="ppl-demo-") as scratch:
        commands = _tell(Path(scratch), show)
    show("All of that is deleted now. To keep it and look at the poster: ppl demo --keep")
    return DemoRun(commands=commands)


def _tell(root: Path, show: Callable[[str], None]) -> int:
    examples = next(place for place in _PLACES if (place / _EXAMPLE).is_dir())
    for name in (_EXAMPLE, regression.EXAMPLE):
        shutil.copytree(examples / name, root / name)
    password = secrets.token_urlsafe()
    show(f"Every command below really runs, in {root}.")
    show("An agent's answer is one line of JSON. Here it is wrapped, and … marks what is cut.")
    show("")
    with Shell(root / "home", root / _EXAMPLE, show) as shell:
        _hand_over(shell, password)
        _build(shell)
        _serve(shell)
        _release(shell, password)
        _propose(shell, password)
        if sandbox.level() == "none":
            shell.heading("A replay needs a sandbox, which this machine lacks, so that part is left out")
        else:
            shell.folder = root / regression.EXAMPLE
            regression.tell(shell, password)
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
