"""The server's handle on the gateway. It keeps no state, so any thread may use it.

The gateway is one process until something protected is deployed, and two from then on:

    callers ──> production process ── relay ──> drafts process
                        │                             │
                protected workers              other workers, at low priority
"""

import socket
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Literal

import msgspec

from ppl import limits
from ppl.home import Home, locked_folder
from ppl.progress import Progress, silent
from ppl.runtime import commands
from ppl.runtime.address import Address, base_url, domain_url, listen, site_url
from ppl.runtime.commands import CallFailed
from ppl.runtime.gateway_process import GatewayProcess
from ppl.runtime.plan import DeploymentPlan
from ppl.runtime.policy import Policy
from ppl.runtime.reports import (
    DeploymentHealth,
    DeploymentState,
    GatewayInfo,
    Lane,
    Measures,
)
from ppl.runtime.routes import Routes
from ppl.runtime.site_names import secret_label
from ppl.typelang.parse import parse_type
from ppl.typelang.shapes import to_shape

__all__ = ["Address", "CallFailed", "Gateway"]


class Gateway:
    """Only `ensure` starts a process. With none running, `start`, `set_routes` and `call` are
    `unavailable`, `health` is empty, and `stop` and `shutdown` have nothing to do."""

    def __init__(self, home: Home, address: Address = Address(), generation: Path | None = None) -> None:  # noqa: B008
        """With no `generation`, it is whichever gateway serves at the time."""
        self._home = home
        self.address = address
        self._generation = generation

    @property
    def lanes(self) -> dict[Lane, GatewayProcess]:
        folder = self._generation or self._home.current_generation()
        return {lane: GatewayProcess(self._home, folder, lane, self.address) for lane in commands.FILE_STEMS}

    @property
    def _drafts(self) -> GatewayProcess:
        return self.lanes["drafts"]

    @property
    def _production(self) -> GatewayProcess:
        return self.lanes["production"]

    def url(self, key: str, kind: Literal["endpoint", "application"] = "endpoint") -> str:
        path = f"/e/{key}" if kind == "endpoint" else f"/a/{key}/"
        return base_url(self._home, self.address) + path

    def site_url(self, key: str) -> str:
        return site_url(self._home, self.address, secret_label(key))

    def domain_url(self, host: str) -> str:
        return domain_url(self._home, self.address, host)

    def attach(self) -> GatewayInfo | None:
        """The process that callers reach first."""
        return self._production.attach() or self._drafts.attach()

    def processes(self) -> list[GatewayInfo]:
        return [info for process in self.lanes.values() if (info := process.attach())]

    def is_foreign(self) -> bool:
        """Whether it runs, with another release or address."""
        return any(process.is_foreign() for process in self.lanes.values())

    def ensure(self, lane: Lane = "drafts") -> list[GatewayInfo]:
        """Starts what `lane` needs. A process of another release or address is replaced."""
        self._home.run.mkdir(mode=0o700, parents=True, exist_ok=True)
        with locked_folder(self._home.run):
            drafts, production = self._drafts.current(), self._production.current()
            holds_port = drafts is not None and drafts.has_port
            if not production and (lane == "production" or (drafts and not holds_port)):
                port = self._take_port if holds_port else partial(self._bind, after=self._drafts)
                production = self._production.spawn(port)
                drafts = self._drafts.attach()
            drafts = drafts or self._drafts.spawn(
                None if production else partial(self._bind, after=self._production), yields=bool(production)
            )
        return [drafts, production] if production else [drafts]

    def shutdown(self) -> None:
        """Returns once the gateway and every worker are gone."""
        # The drafts' last replies still need the production process to pass them on.
        self._drafts.shutdown()
        self._production.shutdown()
        # Earlier generations may still be draining.
        for folder in () if self._generation else (self._home.run, *self._home.generations.glob("*")):
            Gateway(self._home, self.address, folder).shutdown()

    def start(
        self,
        plan: DeploymentPlan,
        timeout: float,
        progress: Progress = silent,
        policy: Policy = Policy(),  # noqa: B008 (it is frozen)
        lane: Lane = "drafts",
        replaces: Iterable[str] = (),
    ) -> None:
        """Returns when every vertex is ready, or raises `deploy_failed` with nothing left running."""
        shapes = {text: to_shape(parse_type(text)) for text in _type_texts(plan)}
        self.lanes[lane].ask(commands.Start(plan, shapes, timeout, policy, list(replaces)), progress)

    def set_routes(self, routes: Routes) -> None:
        if self._production.attach():
            self._production.ask(commands.SetRoutes(routes, _running_in(self._drafts)))
        self._drafts.ask(commands.SetRoutes(routes, _running_in(self._production)))

    def set_policies(self, policies: Mapping[str, Policy]) -> None:
        for process in self.lanes.values():
            process.tell(commands.SetPolicies(dict(policies)))

    def stop(self, deployment_id: str, drain: float | None = None, lane: Lane | None = None) -> None:
        """Lets its calls finish, for at most `drain` seconds if that is given, and then ends it."""
        for process in [self.lanes[lane]] if lane else self.lanes.values():
            process.tell(commands.Stop(deployment_id, drain))

    def pause(self, deployment_id: str, volume_id: str) -> None:
        """Returns once its workers are gone. They start again when the volume's lock is released."""
        for process in self.lanes.values():
            process.tell(commands.Pause(deployment_id, volume_id))

    def placements(self) -> dict[tuple[str, Lane], DeploymentState]:
        """By deployment id and lane. A deployment is in both lanes while it moves."""
        return {
            (key, lane): report.state
            for lane, process in self.lanes.items()
            for key, report in process.health().items()
        }

    def health(self) -> dict[str, DeploymentHealth]:
        """A deployment that is moving between the processes is reported from where it runs."""
        found = self._drafts.health()
        for key, report in self._production.health().items():
            if key not in found or report.state == "running":
                found[key] = report
        return found

    def measures(self) -> dict[str, Measures]:
        found: dict[str, Measures] = {}
        for process in self.lanes.values():
            if answer := process.tell(commands.Measure()):
                found |= msgspec.msgpack.decode(answer, type=dict[str, Measures])
        return found

    def save_history(self, deployment_id: str) -> None:
        for process in self.lanes.values():
            process.tell(commands.SaveHistory(deployment_id))

    def call(
        self,
        deployment_id: str,
        body: bytes,
        raw: bool = False,
        trace: bool = False,
        call_id: str = "",
        filename: str = "",
        endpoint_id: str = "",
    ) -> commands.Invoked:
        """With `endpoint_id`, the call goes where a call to that URL would, which may be a canary."""
        limits.CALL_BODY.check(len(body), "The call's body")
        to = commands.Destination(deployment_id, endpoint_id)
        answer = self._host_of(to).ask(commands.Invoke(to, body, raw, trace, call_id, filename))
        return msgspec.msgpack.decode(answer, type=commands.Invoked)

    def call_each(self, deployment_id: str, rows: list[bytes], endpoint_id: str = "") -> commands.InvokedEach:
        to = commands.Destination(deployment_id, endpoint_id)
        answer = self._host_of(to).ask(commands.InvokeEach(to, rows))
        return msgspec.msgpack.decode(answer, type=commands.InvokedEach)

    def save_recordings(self) -> None:
        """Returns once every call that has been answered is on disk."""
        for process in self.lanes.values():
            process.tell(commands.SaveRecordings())

    def save_key_uses(self) -> None:
        for process in self.lanes.values():
            process.tell(commands.SaveKeyUses())

    def _host_of(self, to: commands.Destination) -> GatewayProcess:
        answer = self._production.tell(commands.Serves(to))
        return self._production if answer and msgspec.msgpack.decode(answer) else self._drafts

    def _bind(self, after: GatewayProcess) -> socket.socket:
        after.wait_if_dying()
        return listen(self._home, self.address)

    def _take_port(self) -> socket.socket:
        return self._drafts.give_port() or listen(self._home, self.address)


def _running_in(process: GatewayProcess) -> set[str]:
    return {key for key, report in process.health().items() if report.state == "running"}


def _type_texts(plan: DeploymentPlan) -> set[str]:
    texts = {*plan.inputs.values(), *(output.type for output in plan.outputs.values())}
    for vertex in plan.vertices:
        texts.update(vertex.input_types, vertex.output_types, vertex.config_types.values())
    return texts
