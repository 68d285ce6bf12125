"""One server's life: start, keep the gateway in line with the rows, and stop."""

import asyncio
import contextlib
import logging
import math
import os
import secrets
import socket
import sys
import threading
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from logging.handlers import RotatingFileHandler
from pathlib import Path

import msgspec
import uvloop
from sqlalchemy import select

from ppl import __version__, limits, server_record
from ppl.api.server import Restart, Run
from ppl.build import disk
from ppl.errors import PplError
from ppl.home import Home
from ppl.json_lines import one_line
from ppl.limits import MB
from ppl.runtime.budget import within_budget
from ppl.runtime.generations import retire_unaided
from ppl.runtime.http import HttpServer, raise_descriptor_limit
from ppl.server import disk_room, listener, restarts, settings
from ppl.server.app import Activity, create_app
from ppl.server.dispatch import Dispatcher, as_error
from ppl.server_record import Asker, Order
from ppl.services import leases
from ppl.services.collection import collect
from ppl.services.deployments.health_watch import HealthWatch
from ppl.services.domain import require_apart
from ppl.services.rollouts.run_watch import RunWatch
from ppl.services.webhooks import Courier, has_unsent
from ppl.services.workspace import Workspace
from ppl.store.oversight import Proposal

_log = logging.getLogger(__name__)

_RECONCILE_SECONDS = 0.5
_RETRY_SECONDS = 3
_LAST_REQUESTS_SECONDS, _LAST_REQUESTS_SECONDS_AT_RESTART = 3, 10
_COLLECT_SECONDS, _COLLECT_SECONDS_WHEN_SHORT = 3600, 120
# A start waits this long for deployments to come back, so that their URLs usually work once it returns.
_REVIVAL_WAIT_SECONDS = 10


class Server:
    def __init__(
        self,
        home: Home,
        options: Run,
        *,
        idle_seconds: float | None,
        ignored_variables: Sequence[str] = (),
        order: Order | None = None,
        inherited: socket.socket | None = None,
    ) -> None:
        """With `idle_seconds`, it exits once it has had no request for that long and nothing needs it.

        A restart gives it an `order`, and the port of the server before it.
        """
        self._home, self._options, self._idle_seconds = home, options, idle_seconds
        self._order = order
        # The restart that is to follow, and the descriptor of the port to hand it.
        self.next_order: Order | None = None
        self.kept_port: int | None = None
        self._keeps_gateway = False
        self._listener = listener.listen(home, options, inherited)
        port = self._listener.getsockname()[1]
        self._local_url = listener.local_url(options, port)
        self._workspace = Workspace(
            home,
            # It holds a password, which nothing that the server starts has a use for.
            database_url=os.environ.pop("PPL_DATABASE_URL", ""),
            url=listener.public_url(options, port),
            gateway=listener.gateway_address(home, options),
            stop=self.stop,
            prepare_restart=self._prepare_restart,
        )
        self._courier = Courier(self._workspace)
        self._run_watch = RunWatch(self._home, self._workspace.database)
        self._health_watch = HealthWatch(self._workspace)
        with self._workspace.database.reading() as db:
            require_apart(self._workspace, db)
        self._workspace.ignored_variables += ignored_variables
        self._machine_token = secrets.token_hex(32)
        self._app = Activity(create_app(Dispatcher(self._workspace, self._machine_token)))
        app = within_budget(self._app, is_streamed=lambda path: path.endswith("/upload"))
        self._http = HttpServer(
            app, limits.API_CONNECTIONS, options.tls_cert, options.tls_key, options.tls_dir, cancels=False
        )
        self._stopping = threading.Event()

    def run(self) -> None:
        raise_descriptor_limit()
        workspace = self._workspace
        workspace.blobs.expire_uploads(0)
        settings.store_if_guarded(self._home, workspace.database, renew=True)
        disk_room.lay_ballast(self._home)
        if self._order and self._order.failure:
            workspace.restart_error = PplError.from_envelope(self._order.failure)
        if self._must_renew():
            workspace.is_restarting = True
            workspace.rollouts.is_settled.clear()
            threading.Thread(target=self._renew, name="renewal", daemon=True).start()
        else:
            self._revive()
        threading.Thread(target=self._retire_unaided, name="retiring", daemon=True).start()
        upkeep = threading.Thread(target=self._keep, name="upkeep", daemon=True)
        upkeep.start()
        record = server_record.ServerRecord(
            pid=os.getpid(),
            url=self._local_url,
            version=__version__,
            machine_token=self._machine_token,
            tls_cert=self._options.tls_cert,
            can_restart=True,
        )
        try:
            server_record.remember_url(self._home, self._local_url)
            server_record.write_record(self._home, record)
            _log.info("started", extra={"facts": {"url": workspace.url, "version": __version__}})
            uvloop.run(self._serve())
        finally:
            self.stop()
            upkeep.join(10)
            workspace.rollouts.close(keeps_gateway=self._keeps_gateway)
            if not self.next_order:
                server_record.record_path(self._home).unlink(missing_ok=True)
            with contextlib.suppress(PplError):
                settings.store_if_guarded(self._home, workspace.database)
            workspace.database.close()
            _log.info("stopped")

    def stop(self) -> None:
        # A signal handler calls this, and would deadlock if it interrupted another `set`.
        if not self._stopping.is_set():
            self._stopping.set()

    def stand_down(self) -> None:
        """Stops the server alone. The next one to start replaces the gateway."""
        self._keeps_gateway = True
        self._outdated.touch()
        self.stop()

    @property
    def _outdated(self) -> Path:
        return self._home.run / "gateway-outdated"

    def _prepare_restart(self, request: Restart, asker: Asker) -> Callable[[], None]:
        now = restarts.launch_of(self._options, is_embedded=self._idle_seconds is not None)
        return partial(self._restart, restarts.plan(now, request, asker))

    def _restart(self, order: Order) -> None:
        self.next_order, self._keeps_gateway, self._workspace.is_restarting = order, True, True
        self.stop()

    def _must_renew(self) -> bool:
        gateway, is_asked = self._workspace.gateway, self._order and not self._order.failure
        is_outdated = self._outdated.exists()
        self._outdated.unlink(missing_ok=True)
        return bool((is_asked or is_outdated or gateway.is_foreign()) and gateway.attach())

    def _renew(self) -> None:
        workspace = self._workspace
        try:
            workspace.rollouts.renew_gateway()
            _log.info("gateway replaced")
        except Exception as cause:
            error = as_error(cause, secrets.token_hex(8))
            _log.error(
                "gateway not replaced", extra={"facts": {"error": error.message, "detail": error.detail}}
            )
            if not self._stopping.is_set() and (order := restarts.way_back(self._order, error)):
                self._restart(order)
            workspace.restart_error = workspace.restart_error or error
        finally:
            workspace.rollouts.is_settled.set()
            workspace.is_restarting = self.next_order is not None

    def _retire_unaided(self) -> None:
        self._workspace.rollouts.is_settled.wait()
        retire_unaided(self._home)

    async def _serve(self) -> None:
        self._http.listen(self._listener)
        await asyncio.to_thread(self._stopping.wait)
        if self.next_order:
            self.kept_port = os.dup(self._listener.fileno())
        await self._http.close(
            _LAST_REQUESTS_SECONDS_AT_RESTART if self.next_order else _LAST_REQUESTS_SECONDS
        )

    def _revive(self) -> None:
        deadline = time.monotonic() + _REVIVAL_WAIT_SECONDS
        try:
            leases.expire(self._workspace)
            for task in self._workspace.rollouts.reconcile():
                task.linger(max(deadline - time.monotonic(), 0))
        except PplError:
            _log.exception("deployments could not be brought back yet")

    def _keep(self) -> None:
        collected_at = -math.inf
        while not self._stopping.wait(_RECONCILE_SECONDS):
            # A gateway of another release reports nothing, which must not count as a failure.
            if not self._workspace.rollouts.is_settled.is_set():
                continue
            try:
                disk_room.lay_ballast(self._home)
                self._workspace.database.keep_ownership()
                settings.store_if_guarded(self._home, self._workspace.database)
                self._courier.send_due()
                leases.expire(self._workspace)
                # This comes first, since reconciling raises for as long as the gateway cannot start.
                self._health_watch.look_if_due()
                self._workspace.rollouts.reconcile()
                self._workspace.replayer.reconcile()
                self._run_watch.announce_failures()
                pause = _COLLECT_SECONDS_WHEN_SHORT if disk.is_short(self._home.root) else _COLLECT_SECONDS
                if time.monotonic() >= collected_at + pause:
                    collected_at = time.monotonic()
                    collect(self._workspace)
                if self._is_idle():
                    self.stop()
            except PplError as error:
                facts = {"outcome": error.code, "error": error.message, "detail": error.detail}
                _log.error("upkeep failed", extra={"facts": facts})
                self._stopping.wait(_RETRY_SECONDS)
            except Exception:
                _log.exception("upkeep failed")
                self._stopping.wait(_RETRY_SECONDS)

    def _is_idle(self) -> bool:
        if self._idle_seconds is None or self._app.idle_seconds < self._idle_seconds:
            return False
        with self._workspace.database.reading() as db:
            # A pending proposal's review_url must work whenever a person gets to it.
            if db.scalar(select(Proposal.id).filter_by(status="pending").limit(1)) or has_unsent(db):
                return False
        return not self._workspace.rollouts.serves_anything()


class _JsonLines(logging.Formatter):
    """The server's log has one JSON object a line."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": record.getMessage(),
            **getattr(record, "facts", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return one_line(msgspec.json.encode(line)).decode()


def start_logging(home: Home, *, to_stderr: bool) -> None:
    home.logs.mkdir(mode=0o700, exist_ok=True)
    handlers: list[logging.Handler] = [
        RotatingFileHandler(home.logs / "server.log", maxBytes=20 * MB, backupCount=2, encoding="utf-8")
    ]
    if to_stderr:
        handlers.append(logging.StreamHandler(sys.stderr))
    for handler in handlers:
        handler.setFormatter(_JsonLines())
    logging.basicConfig(level=logging.WARNING, handlers=handlers)
    logging.getLogger("ppl").setLevel(logging.INFO)
    # A full disk must not turn each request into a traceback.
    logging.raiseExceptions = False
