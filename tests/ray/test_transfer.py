"""What a node refuses to build."""

import pytest
import uvloop

import ray_cluster
from ppl.build.lock import Lock, Package
from ppl.errors import PplError
from ppl.home import Home
from ppl.progress import silent
from ppl.runtime.drivers import driver_for
from runtime.rig import worker_plan

pytestmark = pytest.mark.ray


def test_a_damaged_package_and_a_lock_that_cannot_be_installed(tmp_path):
    home = Home(tmp_path)
    driver = driver_for(home, ray_cluster.address())
    damaged = worker_plan(home, "run(lambda damaged: 1)")
    blob = home.blobs / damaged.digest
    blob.write_bytes(blob.read_bytes().replace(b"damaged: 1", b"damaged: 2"))
    lock = Lock(packages=[Package(requirement="./absent-1.0-py3-none-any.whl")])
    unbuildable = worker_plan(home, "run(lambda value: 1)", lock=lock.text())

    async def scenario():
        try:
            for plan, cause in (
                (damaged, "does not have that hash"),
                (unbuildable, "is missing"),
            ):
                with pytest.raises(PplError, match=rf"On node 127\.0\.0\.[23]: .*{cause}"):
                    await driver.start(plan, b"", None, silent)
        finally:
            await driver.close()

    uvloop.run(scenario())
