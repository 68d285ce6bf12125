"""A worker's proxy, in this process, between real clients and hosts on loopback."""

import base64
import contextlib
import random
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from model_host import KEY, ModelHost
from ppl.outbound import proxy
from ppl.outbound.authority import Authority
from ppl.outbound.masking import Mask
from ppl.outbound.origins import Origin, RequestPattern, basic
from ppl.runtime.drivers.egress import Egress
from ppl.runtime.drivers.egress_rules import WorkerRules
from ppl.runtime.plan import HeldSecret, ReplayTerms, WorkerPlan
from ppl.runtime.request_log import RequestLog, RequestLogReader

AUTHORITY = Authority()
CHAT = "/v1/chat/completions"
HELLO = {"messages": [{"content": "hello"}]}
STARS = "*" * len(KEY)


@pytest.fixture
def stack(tmp_path, monkeypatch):
    (roots := tmp_path / "roots.pem").write_bytes(AUTHORITY.certificate)
    monkeypatch.setenv("SSL_CERT_FILE", str(roots))
    monkeypatch.setenv("no_proxy", "*")
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def host(stack):
    return stack.enter_context(ModelHost(AUTHORITY))


@pytest.fixture
def connect(stack, tmp_path):
    """Gives a client that is set up as a worker's would be, and that sends the stand-in."""

    def connect(url, *, header="Authorization", replay=(), log=None, network=True):
        secret = HeldSecret(id="", value=KEY, hosts=[url], header=header, replay=list(replay))
        terms = ReplayTerms() if log else None
        plan = WorkerPlan(
            digest="", lock="", cache="", secrets={"key": secret}, replay=terms, network=network
        )
        lines = []
        egress = stack.enter_context(contextlib.closing(Egress(plan)))
        egress.open(tmp_path, log, lines.append)
        variables, stand_in = egress.variables, egress.stand_ins["key"]
        client = httpx2.Client(
            base_url=url,
            proxy=variables["HTTPS_PROXY"],
            verify=ssl.create_default_context(cafile=variables.get("SSL_CERT_FILE")),
            headers={header: f"Bearer {stand_in}"},
            timeout=60,
        )
        client.stand_in, client.lines, client.egress = stand_in, lines, egress
        client.proxy = httpx2.URL(variables["HTTPS_PROXY"])
        return stack.enter_context(client)

    return connect


def raw(client, request):
    """The status line of the answer to bytes that no client would send."""
    password = client.proxy.password
    with socket.create_connection(("127.0.0.1", client.proxy.port), 60) as connection:
        connection.sendall(
            request.replace("LOGIN", f"Proxy-Authorization: {basic('ppl', password)}").encode()
        )
        return connection.recv(1000).decode().partition("\r\n")[0]


def test_the_value_goes_into_its_one_header_and_nowhere_else(host, connect):
    client = connect(host.url, header="X-Api-Key")
    stand_in = client.stand_in
    client.post(f"/{stand_in}?key={stand_in}", content=stand_in, headers={"Authorization": stand_in})
    [seen] = host.seen
    assert seen.headers["X-Api-Key"] == f"Bearer {KEY}" and "Proxy-Authorization" not in seen.headers
    assert (seen.path, seen.body.decode()) == (f"/{stand_in}?key={stand_in}", stand_in)
    assert seen.headers["Authorization"] == stand_in


@pytest.mark.parametrize("user", ["", "u", "us"])
def test_a_basic_login_gets_the_value_and_its_echo_is_masked(user, host, connect):
    client = connect(host.url)
    reply = client.get("/range", auth=(user, client.stand_in))
    assert host.seen[0].headers["Authorization"] == basic(user, KEY)
    assert reply.text.count("*") >= len(KEY) * 4 // 3 - 1


def test_another_workers_stand_in_is_worth_nothing(host, connect):
    first, second = connect(host.url), connect(host.url)
    assert first.post(CHAT, json=HELLO).status_code == 200
    assert second.post(CHAT, json=HELLO, headers=first.headers).status_code == 401


def test_another_host_port_or_scheme_gets_only_the_stand_in(host, connect, stack):
    other, plain = stack.enter_context(ModelHost(AUTHORITY)), stack.enter_context(ModelHost())
    host.redirect = other.url
    client = connect(host.url)
    client.get(other.url)
    assert STARS[:8] in client.get("/redirect", follow_redirects=True).url.query.decode()
    downgrading = connect(plain.address.join(("https://", "")))
    downgrading.get(plain.url)
    assert len(other.seen) == 2 and len(plain.seen) == 1
    assert not [each for each in other.seen + plain.seen if KEY[-12:] in f"{each.path} {each.headers}"]


def test_a_host_whose_certificate_is_not_trusted_gets_nothing(connect, stack):
    impostor = stack.enter_context(ModelHost(Authority()))
    client = connect(impostor.url)
    reply = client.get("/")
    assert reply.status_code == 502 and "CERTIFICATE_VERIFY_FAILED" in reply.reason_phrase
    assert not impostor.seen and impostor.address in client.lines[0]


def test_a_host_header_for_another_site_is_refused(host, connect):
    assert connect(host.url).get("/", headers={"Host": "other.example"}).status_code == 421 and not host.seen


@pytest.mark.parametrize("path", ["/drip", "/gzip", "/range"])
def test_an_echo_is_masked_however_it_is_cut_or_packed(path, host, connect):
    assert connect(host.url).get(path, headers={"Range": "bytes=7-12"}).text == f"Bearer {STARS}"


def test_an_echo_is_masked_however_it_is_quoted(host, connect):
    reply = connect(host.url).get("/echo")
    assert reply.headers["X-Echo"] == f"Bearer {STARS}" and reply.reason_phrase == "OK"
    assert [STARS in line for line in reply.text.splitlines()] == [True] * 7


@pytest.mark.parametrize(
    ("method", "path", "status"), [("GET", "/br", 502), ("GET", "/broken", 502), ("TRACE", "/", 501)]
)
def test_what_cannot_be_masked_is_not_passed_on(method, path, status, host, connect):
    client = connect(host.url)
    reply = client.request(method, path)
    assert reply.status_code == status and KEY[-12:] not in f"{reply.text} {client.lines}"


def test_masking_does_not_depend_on_where_chunks_end():
    chance, mask = random.Random(1), Mask([KEY, "two words}"])
    parts = [
        KEY,
        KEY[:9],
        KEY[9:],
        "two words}",
        "two",
        " ",
        "\n",
        "x",
        base64.b64encode(KEY.encode()).decode(),
    ]
    for _ in range(500):
        whole = "".join(chance.choices(parts, k=8)).encode()
        cuts = sorted(chance.choices(range(len(whole)), k=6))
        masked = b"".join(mask.stream(whole[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)))
        assert masked == mask(whole) and len(masked) == len(whole) and KEY.encode() not in masked


def test_what_is_held_back_does_not_tell_a_right_guess_from_a_wrong_one():
    right, wrong = (next(Mask([KEY]).stream([b"guess: " + guess])) for guess in (b"sk-r", b"sk-q"))
    assert right == wrong == b"guess: "


def test_bodies_stream_both_ways_on_one_kept_connection(host, connect):
    client, body = connect(host.url), random.Random(1).randbytes(300_000)
    assert client.put("/", content=iter([body[:70_000], body[70_000:]])).content == body
    assert client.put("/", content=body).content == body
    with client.stream("POST", CHAT, json=HELLO | {"stream": True}) as reply:
        lines = filter(None, reply.iter_lines())
        assert '"h"' in next(lines)
        host.go_on.set()
        assert list(lines)[-1] == "data: [DONE]"


def test_a_list_of_hosts_bounds_the_proxy_and_a_secret_does_not_widen_it(host, connect, stack):
    listed = stack.enter_context(ModelHost(AUTHORITY))
    client = connect(host.url, network=(listed.address,))
    assert client.get(listed.url).status_code == 200
    with pytest.raises(httpx2.ProxyError, match=host.address):
        client.get("/")
    assert not host.seen and host.address in client.lines[0]


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        ("GET URL/ HTTP/1.1\r\n\r\n", "407"),
        ("GET URL/ HTTP/1.1\r\nProxy-Authorization: Basic \xe9\r\n\r\n", "407"),
        ("GET / HTTP/1.1\r\nLOGIN\r\n\r\n", "400"),
        ("GET URL@other.example/ HTTP/1.1\r\nLOGIN\r\n\r\n", "400"),
        ("POST URL/ HTTP/1.1\r\nLOGIN\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", "400"),
        ("POST URL/ HTTP/1.1\r\nLOGIN\r\nContent-Length: -1\r\n\r\n", "400"),
        ("GET URL/ HTTP/1.1\r\nLOGIN\r\nUpgrade: websocket\r\n\r\n", "501"),
    ],
)
def test_a_bad_request_reaches_no_host(request_, status, connect, stack):
    plain = stack.enter_context(ModelHost())
    assert raw(connect(plain.url), request_.replace("URL", plain.url)).split()[1] == status and not plain.seen


def test_strangers_cannot_fill_the_proxy_and_closing_it_hangs_up(host, connect, stack, monkeypatch):
    client = connect(host.url)
    monkeypatch.setattr(proxy, "_MOST_CONNECTIONS", 2)
    address = "127.0.0.1", client.proxy.port
    strangers = [stack.enter_context(socket.create_connection(address, 60)) for _ in range(3)]
    assert client.get("/").status_code == 200 and strangers[0].recv(1) == b""
    client.egress.close()
    assert strangers[2].recv(1) == b""


@pytest.mark.slow
def test_a_client_that_gives_up_frees_its_connection_to_the_host(connect, stack):
    silent = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    client = connect(f"https://127.0.0.1:{silent.getsockname()[1]}")
    asking = stack.enter_context(ThreadPoolExecutor()).submit(
        client.get, "/", timeout=httpx2.Timeout(60, read=1)
    )
    with AUTHORITY.context("127.0.0.1").wrap_socket(silent.accept()[0], server_side=True) as accepted:
        accepted.settimeout(60)
        assert accepted.makefile("rb").read().startswith(b"GET / ")
    assert isinstance(asking.exception(), httpx2.ReadTimeout)


def test_a_tunnel_goes_through_the_machines_own_proxy(host, connect, stack, monkeypatch):
    other = stack.enter_context(ModelHost(AUTHORITY))
    company = connect(host.url, network=(host.address,))
    monkeypatch.setenv("https_proxy", str(company.proxy))
    monkeypatch.setenv("no_proxy", "")
    with pytest.raises(httpx2.ProxyError, match=f"502.*403.*{other.address}"):
        connect(host.url).get(other.url)
    assert len(company.lines) == 1


def test_a_replay_makes_only_the_allowed_requests_with_no_credential_of_its_own(
    host, connect, stack, tmp_path
):
    reader, other = RequestLogReader(tmp_path / "log"), stack.enter_context(ModelHost())
    client = connect(host.url, replay=[f"POST {CHAT}"], log=RequestLog(str(reader.path), 1), network=False)
    refused = [
        client.get(CHAT),
        client.post("/v1/files"),
        client.post(f"{CHAT}?key=mine"),
        client.post(f"{CHAT}/%2e%2e/files"),
        client.post(other.url + CHAT),
        client.post(CHAT, headers={"Authorization": "Bearer mine"}),
        client.post(CHAT, headers={"Authorization": f"Bearer mine, Bearer {client.stand_in}"}),
        client.post(CHAT, auth=("mine", client.stand_in)),
    ]
    assert {reply.status_code for reply in refused} == {403} and not host.seen + other.seen
    own = dict.fromkeys(("X-Api-Key", "Cookie", "OpenAI-Project", "X-HTTP-Method-Override"), "mine")
    assert client.post(CHAT, json=HELLO, headers=own | {"Anthropic-Version": "2023-06-01"}).is_success
    assert "mine" not in str(host.seen[0].headers) and host.seen[0].headers["Anthropic-Version"]
    assert client.post(CHAT, json=HELLO).status_code == 403 and len(host.seen) == 1
    assert [entry.fate for entry in reader.take()] == [*["refused"] * 8, "sent", "over_budget"]
    assert reader.take() == []


def test_a_replay_holds_only_a_few_large_bodies_at_once():
    plan = WorkerPlan(digest="", lock="", cache="", replay=ReplayTerms(is_isolated=False))
    rules, origin = WorkerRules(plan, {}, RequestLog("", 0), print), Origin.parse("localhost")
    arrivals, answer = threading.Semaphore(0), threading.Event()

    def send(request):
        arrivals.release()
        answer.wait()
        return httpx2.Response(200)

    large, small = (
        [httpx2.Request("POST", origin.url, content=bytes(n)) for _ in range(5)] for n in (2**20, 9)
    )
    with ThreadPoolExecutor(10) as pool:
        replies = [pool.submit(rules.exchange, origin, each, send) for each in large + small]
        arrived = [arrivals.acquire(timeout=60) for _ in range(9)] + [arrivals.acquire(timeout=0.1)]
        answer.set()
    assert arrived == [True] * 9 + [False] and all(each.result().is_success for each in replies)
    assert not any(b"".join(each.stream) for each in large)


@pytest.mark.parametrize(
    ("target", "matches"),
    [
        ("/m/gpt-4.1:run?v=2", True),
        ("/m/a:run", True),
        ("/m/a/b:run", False),
        ("/m/a%2Fb:run", False),
        ("/m/a:run?v=1", False),
        ("/m/a:run?v=2&key=", False),
        ("/m/a:run?v=2;key=x", False),
    ],
)
def test_a_pattern_of_requests(target, matches):
    assert RequestPattern.parse("post /m/*:run?v=2*").matches("POST", target) == matches


def test_an_origin_has_one_spelling_or_is_refused():
    assert str(Origin.parse(" HTTPS://Api.Example.com.:443/ ")) == "api.example.com"
    chance, read = random.Random(1), 0
    parts = ["http://", "ftp://", "a", "B.", "[::1]", ":", "80", "443", "99999", "/", "@", "*", "é", " "]
    for _ in range(3000):
        with contextlib.suppress(ValueError):
            origin = Origin.parse("".join(chance.choices(parts, k=3)))
            assert Origin.parse(str(origin)) == origin
            assert httpx2.URL(origin.url).raw_host.decode() == origin.host
            read += 1
    assert read > 100
