"""A worker's way out: the stand-ins for its secrets, and its own proxy if it needs one."""

import secrets
from collections.abc import Callable
from pathlib import Path

from ppl import hosts, sandbox
from ppl.runtime.plan import WorkerPlan
from ppl.runtime.request_log import RequestLog
from ppl.sandbox.variables import CERTIFICATE_VARIABLES


class Egress:
    def __init__(self, plan: WorkerPlan) -> None:
        # By config key.
        self.stand_ins = {key: f"ppl-stand-in-{secrets.token_hex(16)}" for key in plan.secrets}
        # What the kernel lets the worker reach, and the variables that send it to its proxy.
        self.network: hosts.Network = plan.network
        self.variables: dict[str, str] = {}
        self._plan = plan
        self._close: Callable[[], None] = lambda: None

    @staticmethod
    def prepare(plan: WorkerPlan) -> None:
        """Call it off the event loop. The proxy is slow to import, and most workers have none."""
        if plan.has_proxy:
            import ppl.runtime.drivers.egress_rules  # noqa: F401

    def open(self, folder: Path, request_log: RequestLog | None, log: Callable[[str], object]) -> None:
        """The worker must be able to read `folder`. `log` is called from the proxy's threads."""
        if not self._plan.has_proxy:
            return
        from ppl.outbound.proxy import Proxy
        from ppl.runtime.drivers.egress_rules import WorkerRules, trusted_roots

        proxy = Proxy(WorkerRules(self._plan, self.stand_ins, request_log, log))
        self._close, self.variables = proxy.close, proxy.variables
        if self.network is not True:
            self.network = (*(self.network or ()), f"127.0.0.1:{proxy.port}")
            sandbox.require_means(self.network)
        if self.stand_ins:
            (bundle := folder / "certificates.pem").write_bytes(proxy.authority.certificate + trusted_roots())
            self.variables |= {name: str(bundle) for name in CERTIFICATE_VARIABLES if name != "SSL_CERT_DIR"}

    def close(self) -> None:
        self._close()
