"""`ppl server run`, as its operator and as people on other machines meet it."""

import contextlib
import json
import shutil
import socket
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from browser import chromium, open_page
from databases import as_superuser, name_of, needs_postgres
from harness import PASSWORD, eventually, post
from ppl.api.server import Run
from ppl.errors import PplError
from ppl.home import Home
from ppl.server import listener, options
from replay_scenes import Service
from scenes import chain, code, data, publish, upload
from tls_proxy import tls_proxy

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def running(workspace, *flags):
    """Gives the local URL."""
    with workspace.person.start("server", "run", *flags, stderr=subprocess.DEVNULL) as server:
        try:
            yield eventually(lambda: workspace.record, 120)["url"]
        finally:
            server.terminate()
    assert server.returncode == 0


def get(url, token=""):
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"})
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


def certificate(folder, name="own"):
    cert, key = folder / f"{name}.pem", folder / f"{name}.key"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=ppl -days 1"
    names = ["-addext", "subjectAltName=DNS:localhost,IP:192.0.2.1"]
    subprocess.run([*command.split(), *names, "-out", cert, "-keyout", key], check=True, capture_output=True)
    return str(cert), str(key)


def test_a_team_works_over_tls_from_another_home(home_on, tmp_path):
    cert, key = certificate(tmp_path)
    host, laptop = home_on(), home_on(SSL_CERT_FILE=cert)
    port, gateway_port = free_port(), free_port()
    url, gateway_url = f"https://localhost:{port}", f"https://localhost:{gateway_port}"
    flags = ["--port", port, "--gateway-port", gateway_port, "--tls-cert", cert, "--tls-key", key]
    with running(host, *flags, "--public-url", url + "/", "--gateway-url", gateway_url):
        claim = laptop.person.fails("login", "--server", url, "--password-stdin", stdin=PASSWORD)
        assert claim["code"] == "forbidden"
        host.login()
        laptop.login("--server", url)
        person = laptop.person
        assert person("whoami")["server"] == person("server status")["url"] == url
        assert upload(person, "notes.txt", "x" * 3_000_000)["bytes"] == 3_000_000
        publish(person, "shout")
        endpoint = chain(person, "demo", "shout", "--deploy")["url"]
        assert endpoint.startswith(gateway_url + "/")
        proposal = person("--agent general proposal create --reason Ready -- component promote shout")
        assert proposal["review_url"].startswith(url + "/review/")
        assert not (laptop.home / "workspace.db").exists()

    assert host.person("backend forward demo")["url"] == endpoint
    assert person("--agent general backend call demo --data '\"hi\"'")["output"] == "HI"


@needs_postgres
def test_a_proposal_is_decided_in_chromium_behind_a_tls_proxy(home_on, tmp_path):
    host, port = home_on("postgresql"), free_port()
    with (
        tls_proxy(port, *certificate(tmp_path)) as public_url,
        chromium() as browser,
        open_page(browser, ignore_https_errors=True) as page,
        running(host, "--port", port, "--public-url", public_url),
    ):
        host.login()
        host.person("runtime create production --protected --record 10 --yes")
        router = Service(host, "router", "'billing'")
        router.send("A refund, please")
        review_url = host.agent()("proposal", "get", router.replayed("'support'"))["review_url"]
        assert review_url.startswith(f"{public_url}/review/")

        page.goto(review_url)
        page.get_by_label("Password").fill(PASSWORD)
        page.get_by_role("button", name="Log in").click()
        assert '"billing" → "support"' in page.inner_text("#replay .changed")
        assert [each["secure"] for each in page.context.cookies() if "session" in each["name"]] == [True]
        page.get_by_role("button", name="Approve").click()
        page.get_by_text("Approved, and done").wait_for()
        assert page.url.startswith(review_url) and post(router.url, "") == (200, "support")


BEYOND_LOOPBACK = """
import subprocess, sys
from harness import PASSWORD, Workspace, eventually

root, cert, key, everywhere = sys.argv[1:]
with Workspace(root + "/host", PPL_DATABASE_URL="") as host:
    flags = f"--host {everywhere} --port 7700 --gateway-port 7701 --public-url https://192.0.2.1:7700".split()
    tls = ["--tls-cert", cert, "--tls-key", key, "--allow-unconfined"]
    host.person.start("server", "run", *flags, *tls, stderr=subprocess.DEVNULL)
    eventually(lambda: host.record, 120)
    with Workspace(root + "/laptop", PPL_DATABASE_URL="", SSL_CERT_FILE=cert) as laptop:
        login = ["login", "--server", "https://192.0.2.1:7700", "--password-stdin"]
        assert laptop.person.fails(*login, stdin=PASSWORD)["code"] == "forbidden"
        host.login()
        print(laptop.person(*login, stdin=PASSWORD)["server"])
    host.person("server stop")
    print(host.person.fails("backend list")["suggestion"])
"""


@pytest.mark.parametrize("everywhere", ["0.0.0.0", "::"])
def test_beyond_loopback_in_a_private_network(tmp_path, everywhere):
    if not shutil.which("ip") or subprocess.run(["unshare", "-n", "true"], capture_output=True).returncode:
        pytest.skip("it takes `ip`, and the right to make a network namespace")
    network = 'ip link set lo up && ip address add 192.0.2.1/32 dev lo && exec "$@"'
    script = [sys.executable, "-c", BEYOND_LOOPBACK, tmp_path, *certificate(tmp_path), everywhere]
    done = subprocess.run(
        ["unshare", "-n", "sh", "-c", network, "sh", *script],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    url, suggestion = done.stdout.splitlines()
    assert url == "https://192.0.2.1:7700"
    assert suggestion.startswith(f"ppl server run --host {everywhere} --port 7700 ")


def test_the_gateway_takes_the_public_host(tmp_path):
    everywhere = Run(host="0.0.0.0", public_url="https://ppl.example:7700", tls_cert="cert.pem")
    url = listener.gateway_address(Home(tmp_path), everywhere).public_url
    assert url == f"https://ppl.example:{int((tmp_path / 'gateway.port').read_text())}"


def test_faulty_options(tmp_path):
    (cert, key), (_, other_key) = certificate(tmp_path), certificate(tmp_path, "other")
    locked = str(tmp_path / "locked.key")
    subprocess.run(
        ["openssl", "ec", "-in", key, "-aes128", "-passout", "pass:word", "-out", locked], check=True
    )
    for given, fields, cause in [
        ({"host": "0.0.0.0"}, {"host"}, "--allow-http"),
        ({"host": "", "allow_http": True}, {"host"}, "must be an address"),
        ({"tls_cert": cert}, {"tls_key"}, "must go with"),
        ({"tls_cert": cert + "x", "tls_key": key}, {"tls_cert"}, "No such file"),
        ({"tls_cert": key, "tls_key": cert}, {"tls_cert"}, "not a PEM certificate"),
        ({"tls_cert": cert, "tls_key": other_key}, {"tls_key"}, "own PEM key"),
        ({"tls_cert": cert, "tls_key": locked}, {"tls_key"}, "passphrase"),
        ({"public_url": "https://a/b", "gateway_url": "a:1"}, {"public_url", "gateway_url"}, "path"),
        ({"port": 7700, "gateway_port": 7700}, {"gateway_port"}, "API's port"),
    ]:
        with pytest.raises(PplError, match=cause) as caught:
            options.check(Run(**given))
        assert set(caught.value.fields) == fields

    options.remember(Home(tmp_path), Run(tls_cert=cert + "x", tls_key=key))
    with pytest.raises(PplError) as caught:
        options.recalled(Home(tmp_path))
    assert "server-options.json" in caught.value.detail


def test_a_taken_gateway_port(home_on):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        error = home_on().person.fails("server", "run", "--gateway-port", taken.getsockname()[1])
    assert "The gateway cannot listen" in error["error"]


@pytest.fixture(scope="module")
def endpoint(workspace):
    publish(workspace.person, "private_name")
    return chain(workspace.person, "private_name", "private_name", "--deploy")["url"]


def test_health_is_for_anyone_and_metrics_for_any_token(workspace, endpoint):
    def samples(token):
        status, text = get(workspace.url + "/metrics", token)
        assert status == 200
        return [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    assert get(workspace.url + "/healthz") == (200, '{"ok":true}')
    assert get(workspace.url + "/metrics")[0] == 401
    assert post(endpoint, "a") == (200, "A")
    seen = samples(workspace.agent().token)
    values = {sample.name: sample.value for sample in seen}
    assert (values["ppl_deployment_up"], values["ppl_vertex_calls_total"]) == (1, 1)
    assert {"operation": "component publish", "outcome": "ok"} in [sample.labels for sample in seen]

    person = workspace.person
    data(person.post("team create", {"name": "other", "yes": True}))
    data(person.post("user create", {"name": "scraper", "service": True, "team": "other", "yes": True}))
    outsider = data(person.post("token create", {"profile": "general", "user": "scraper", "yes": True}))
    assert not [sample for sample in samples(outsider["token"]) if "deployment_id" in sample.labels]


def test_an_errors_trace_id_finds_its_line(workspace):
    answers = [
        workspace.person.post("backend get", {"backend": "absent"}),
        workspace.person.post("/no/such/route"),
        post(workspace.url + "/v1/backend/list", {}),
    ]
    lines = [json.loads(line) for line in (workspace.home / "logs/server.log").read_text().splitlines()]
    for answer in answers:
        found = [line for line in lines if line.get("trace_id") == answer[1]["error"]["trace_id"]]
        assert [line["outcome"] for line in found] == [code(answer)]


@needs_postgres
def test_calls_go_on_while_the_database_is_down_and_the_server_recovers(home_on):
    workspace = home_on("postgresql")
    workspace.login()
    person, url = workspace.person, workspace.environment["PPL_DATABASE_URL"]
    publish(person, "shout")
    endpoint, pid = chain(person, "demo", "shout", "--deploy")["url"], workspace.record["pid"]

    as_superuser(
        f"ALTER DATABASE {name_of(url)} ALLOW_CONNECTIONS false",
        f"SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE datname = '{name_of(url)}'",
    )
    assert get(workspace.url + "/healthz")[0] == 503
    assert code(person.post("backend create", {"name": "new"})) == "unavailable"
    eventually(lambda: "upkeep failed" in (workspace.home / "logs/server.log").read_text())
    assert post(endpoint, "a") == (200, "A")

    as_superuser(f"ALTER DATABASE {name_of(url)} ALLOW_CONNECTIONS true")
    assert get(workspace.url + "/healthz")[0] == 200
    assert data(person.post("backend create", {"name": "new"})) and workspace.record["pid"] == pid
    second = home_on().person.fails("server start", env={"PPL_DATABASE_URL": url})
    assert second["error"] == "Another ppl server is using this database."
