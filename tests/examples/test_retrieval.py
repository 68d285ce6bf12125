"""The retrieval service: into production by proposal, and then through all that could lose its documents."""

import httpx2
import pytest

from harness import Workspace, eventually

pytestmark = pytest.mark.slow

ON_PRODUCTION = "retrieval --runtime production"
REFUNDS = {"document": "returns", "text": "Refunds take a week."}


def request(workspace, method, path, token="", **options):
    url = workspace.person(f"backend forward {ON_PRODUCTION}")["url"]
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return httpx2.request(method, url + path, headers=headers, timeout=120, trust_env=False, **options)


def search(workspace, question):
    return request(workspace, "GET", "/search", params={"q": question}).json()


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_it_keeps_its_documents(workspace, examples, follow_readme, tmp_path, package_cache):
    shown = "".join(follow_readme("retrieval"))
    for gain in ("PUT /documents/{name}", "volume documents", "03:00"):
        assert gain in shown
    workspace.login()
    person, project = workspace.person, examples / "retrieval"

    # The next release splits elsewhere, and the night comes every second.
    edit(project / "library.py", r'.split("\n\n")', '.split(" within ")')
    edit(project / "backend.yml", '"0 3 * * *"', '"* * * * * *"')
    apply = "backend apply backend.yml --deploy --runtime production"
    proposal = workspace.agent()(f"proposal create --reason Shorter -- {apply}", cwd=project)
    person(f"proposal approve {proposal['id']} --yes")
    shorter = [{"document": "returns", "text": "Send a bike back"}]
    eventually(lambda: search(workspace, "bike") == shorter, 120)
    eventually(
        lambda: "succeeded" in [run["status"] for run in person(f"backend runs {ON_PRODUCTION}")["items"]]
    )

    person(f"backend rollback {ON_PRODUCTION} --yes")
    assert request(workspace, "POST", "/reindex").json() == {"passages": 2}
    assert search(workspace, "refund") == [REFUNDS]

    hours = {"json": {"text": "We open at nine."}}
    assert request(workspace, "PUT", "/documents/hours", "the-new-token", **hours).status_code == 401
    person("secret rotate editor_token --yes", stdin="the-new-token")
    person(f"backend restart {ON_PRODUCTION} --yes")
    assert request(workspace, "PUT", "/documents/hours", "the-new-token", **hours).status_code == 204
    assert search(workspace, "refund") == [REFUNDS]

    person("server backup whole.tar --yes")
    with Workspace(tmp_path, PPL_PACKAGE_CACHE=package_cache) as restored:
        restored.login()
        restored.person(f"server restore {workspace.folder / 'whole.tar'} --yes")
        restored.login()
        eventually(lambda: request(restored, "GET", "/documents").status_code != 503, 120)
        assert request(restored, "GET", "/documents").json() == ["hours", "returns"]
        assert search(restored, "refund") == [REFUNDS]
        assert request(restored, "DELETE", "/documents/hours", "the-new-token").status_code == 204
        assert search(restored, "open") == []
        assert restored.person("deployment get retrieval@production")["trigger"]["paused"]
    assert search(workspace, "open") == [{"document": "hours", "text": "We open at nine."}]
