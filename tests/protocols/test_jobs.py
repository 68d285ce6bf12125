"""Jobs as a caller meets them, in the process that holds the port and through the relay."""

import base64
import gzip

import pytest
from msgspec.structs import replace

from ppl.runtime.gateway.adapters.jobs import prefers_async
from ppl.runtime.routes import Key
from runtime.rig import ended, request
from strategies import PNG


def submit(url, body, **headers):
    return request(url, body, {"prefer": "respond-async"} | headers)


def outcome(url, body, **headers):
    return ended(submit(url, body, **headers).headers["location"])


def test_a_job_is_accepted_and_then_has_its_output_or_error(site):
    url = site.url("measure")
    accepted = submit(url, '"ab"')
    job = accepted.json["id"]
    assert (accepted.status, accepted.json) == (202, {"id": job, "status": "queued"})
    assert accepted.headers["location"] == f"{url}/jobs/{job}"
    assert accepted.headers["preference-applied"] == "respond-async"
    done = {"id": job, "status": "succeeded", "output": [2, 0.5]}
    assert ended(f"{url}/jobs/{job}") == request(f"{url}/jobs/{job}", method="DELETE").json == done
    failed = outcome(url, '""')
    assert (failed["status"], failed["error"]["code"]) == ("failed", "component_error")
    assert "output" not in failed


def test_a_job_takes_any_body_and_gathers_a_stream(site):
    assert outcome(site.url("story"), '"a b"')["output"] == ["a ", "b "]
    assert outcome(site.url("story"), '""')["output"] == []
    picture = outcome(site.url("picture"), gzip.compress(PNG), **{"content-encoding": "gzip"})
    assert base64.b64decode(picture["output"]) == PNG
    assert submit(site.url("measure"), "1").json["error"]["code"] == "type_mismatch"


def test_the_location_keeps_the_form_of_the_url(site):
    gateway = site.rig.gateway
    bare, application = gateway.url("").rstrip("/"), gateway.url("app", "application") + "api/tell"
    bearer = {"authorization": "Bearer story-key"}
    location = submit(bare, '"a"', **bearer).headers["location"]
    assert location.startswith(f"{bare}/jobs/")
    assert request(location, headers=bearer, method="GET").status == 200
    location = submit(application, '"a"').headers["location"]
    assert location.startswith(f"{application}/jobs/") and ended(location)["output"] == ["a "]
    proxied = submit(site.url("story"), '"a"', **{"x-forwarded-proto": "https"})
    assert proxied.headers["location"] == f"story-key/jobs/{proxied.json['id']}"


def test_only_the_key_that_made_a_job_finds_it(site):
    mine, other, once = site.rig.gateway.url("mine"), site.rig.gateway.url("other"), {"idempotency-key": "1"}
    with site.also(replace(site.backends["seven"].route("shared"), keys=[Key.of("mine"), Key.of("other")])):
        job = submit(mine, "", **once).json["id"]
        for url in (other, site.url("seven")):
            assert [request(f"{url}/jobs/{job}", method=way).status for way in ("GET", "DELETE")] == [404] * 2
        assert submit(other, "", **once).json["id"] != job
        assert ended(f"{mine}/jobs/{job}")["output"] == 7


def test_an_idempotency_key_gives_the_same_job(site):
    url, once, before = site.url("measure"), {"idempotency-key": "order-1"}, site.calls("measure")
    job = outcome(url, '"a"', **once)
    again = submit(url, '"a"', **once)
    assert (again.status, again.json) == (202, {"id": job["id"], "status": "succeeded"})
    assert submit(url, '"b"', **once).json["error"]["code"] == "conflict"
    assert submit(url, '"b"', **{"idempotency-key": "x" * 256}).status == 400
    assert site.calls("measure") == before + 1


@pytest.mark.parametrize(
    ("header", "is_async"),
    [
        (b"Respond-Async", True),
        (b"wait=10, respond-async; a=b", True),
        (b"return=minimal", False),
        (b"respond-async-not", False),
        (b'note="a, respond-async, b"', False),
    ],
)
def test_the_prefer_header(header, is_async):
    assert prefers_async(header) is is_async
