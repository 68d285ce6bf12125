import json

import pytest

import ray_cluster


@pytest.fixture(scope="module")
def on_ray(request):
    """A workspace with the runtime `ray`."""
    address = ray_cluster.address()
    workspace = request.getfixturevalue("workspace")
    workspace.person("runtime", "create", "ray", "--ray", address, "--yes")
    return workspace


@pytest.fixture
def apply():
    """Make a backend whose vertices form a chain. Each is named after its folder."""

    def make(workspace, name, **vertices):
        graph = {
            "name": name,
            "vertices": {key: {"component": f"./{key}", **more} for key, more in vertices.items()},
            "edges": [" -> ".join(["input", *vertices, "output"])],
        }
        workspace.person("backend", "apply", workspace.write(f"{name}.yml", json.dumps(graph)), "--yes")

    return make
