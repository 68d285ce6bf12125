"""What a backend says about itself, and that asking runs nothing."""

import json
from urllib.parse import urljoin

from jsonschema import Draft202012Validator
from openapi_spec_validator import OpenAPIV31SpecValidator

from runtime.rig import ended, eventually, request


def get(url, **headers):
    return request(url, headers=headers, method="GET")


def check(document, schema, value):
    Draft202012Validator(schema | {"components": document["components"]}).validate(value)


def test_each_document_is_valid_openapi_and_holds_no_key(site):
    for name in ("story", "form", "picture", "seven"):
        reply = get(site.url(name) + "/openapi.json")
        OpenAPIV31SpecValidator(reply.json).validate()
        assert reply.json["info"]["title"] == name and b"-key" not in reply.body


def test_real_replies_are_as_the_document_says(site):
    for name, body in [
        ("story", '"a b"'),
        ("story", '"a fail"'),
        ("story", "1"),
        ("measure", '"a"'),
        ("seven", ""),
    ]:
        location = site.url(name) + "/openapi.json"
        document = get(location).json
        server = urljoin(location, document["servers"][0]["url"])
        for path, method in (("/", "post"), ("/health", "get")):
            reply = request(server + path, body if method == "post" else None, method=method.upper())
            content = document["paths"][path][method]["responses"][str(reply.status)]["content"]
            for line in reply.body.splitlines():
                check(document, content[reply.headers["content-type"]]["schema"], json.loads(line))


def test_a_job_is_as_the_document_says(site):
    for name, body in [("story", '"a b"'), ("story", '"a fail"'), ("measure", '"a"')]:
        document = get(site.url(name) + "/openapi.json").json
        accepted = request(site.url(name), body, {"prefer": "respond-async"})
        for path, method, status, job in [
            ("/", "post", "202", accepted.json),
            ("/jobs/{id}", "get", "200", ended(accepted.headers["location"])),
        ]:
            content = document["paths"][path][method]["responses"][status]["content"]
            check(document, content["application/json"]["schema"], job)


def test_no_get_but_events_runs_a_call_at_any_form_of_the_url(site):
    gateway, before = site.rig.gateway, site.calls("story")
    forms = [site.url("story"), gateway.url("").rstrip("/"), gateway.url("app", "application") + "api/tell"]
    sent = {"authorization": "Bearer story-key", "accept": "text/html"}
    for url in forms:
        for path in ("", "/health", "/openapi.json", "/v1/models"):
            assert get(f"{url}{path}?data=%22a%22", **sent).status == 200
        assert request(f"{url}/health", headers=sent, method="HEAD").status == 200
        assert request(f"{url}/events?data=%22a%22", headers=sent, method="HEAD").status == 405
        assert get(f"{url}/events?data=%22a%22", **sent, **{"last-event-id": "begun"}).status == 204
    assert site.calls("story") == before
    assert all(b'{"data":"a "}' in get(f"{url}/events?data=%22a%22", **sent).body for url in forms)
    assert get(forms[0]).json["error"]["error"] == "This URL takes POST, not GET."
    assert {get(site.url("wrong") + path, **sent).status for path in ("", "/health", "/openapi.json")} == {
        404
    }


def test_health_fails_while_a_vertex_has_no_worker(site):
    code = "while os.path.exists('down'): time.sleep(0.01)\nrun(lambda n: open('down', 'w') and os._exit(1))"
    graph = site.rig.deploy(site.rig.vertex(code))
    with site.also(graph.route("frail")):
        url = site.rig.gateway.url("frail")
        assert get(f"{url}/health").json == {"ok": True, "status": "running"}
        assert request(url, b"1").status == 500
        down = eventually(lambda: (reply := get(f"{url}/health")).status == 503 and reply)
        assert down.json["error"]["detail"] == "No worker is ready for v."
