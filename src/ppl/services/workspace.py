"""The long-lived parts of a server, which every request shares."""

from collections.abc import Callable

from sqlalchemy import select

from ppl.api.server import Restart
from ppl.build.node import NodeState
from ppl.errors import PplError
from ppl.home import Home
from ppl.hosts import Network
from ppl.runtime.control import Address, Gateway
from ppl.server_record import Asker
from ppl.services.records import names
from ppl.services.records.names import LOCAL_RUNTIME
from ppl.services.replays.runner import Replayer
from ppl.services.rollouts.reconciler import Rollouts
from ppl.services.rollouts.snapshots import Snapshots
from ppl.services.throttle import Throttle
from ppl.store.blobs import Blobs
from ppl.store.deployments import Runtime
from ppl.store.identity import open_database
from ppl.store.people import Team
from ppl.store.vault import Vault


class Workspace:
    def __init__(
        self,
        home: Home,
        *,
        database_url: str,
        url: str,
        gateway: Address,
        stop: Callable[[], None],
        prepare_restart: Callable[[Restart, Asker], Callable[[], None]],
    ) -> None:
        self.home = home
        self.url = url
        self.stop = stop
        # It checks the request, and gives the function that begins the restart.
        self.prepare_restart = prepare_restart
        self.is_restarting = False
        self.restart_error: PplError | None = None
        self.database = open_database(home, database_url)
        self.blobs = Blobs(home)
        self.vault = Vault(home)
        self.node = NodeState(home.node, self.blobs.path)
        self.node.network = self._local_network
        self.gateway = Gateway(home, gateway)
        self.snapshots = Snapshots(home, self.database, self.blobs, self.gateway)
        self.rollouts = Rollouts(home, self.database, self.gateway, self.vault, self.snapshots)
        # The ids of the trials that are running. Each has one worker on the runtime `local`.
        self.trials: set[str] = set()
        # Variables of the command that started the server, in place of which it uses the stored ones.
        self.ignored_variables: list[str] = []
        self.replayer = Replayer(home, self.database, self.vault, self.node, self.gateway, self.rollouts)
        self.logins = Throttle()
        self._add_defaults()

    def _local_network(self) -> Network:
        with self.database.reading() as db:
            return db.scalars(select(Runtime).filter_by(name=LOCAL_RUNTIME)).one().network

    def _add_defaults(self) -> None:
        with self.database.writing() as db:
            if db.scalar(select(Team.id).where(Team.is_default)) is None:
                names.add(db, Team(name="default", display_name="default", is_default=True))
                names.add(db, Runtime(name=LOCAL_RUNTIME, display_name=LOCAL_RUNTIME))
