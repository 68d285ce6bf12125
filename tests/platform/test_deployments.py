import itertools
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import eventually, is_alive, post
from scenes import API_KEY, SUFFIX, application_folder, call, chain, code, data, publish, release, upload

pytestmark = pytest.mark.in_process

SLOW = "import time\ntime.sleep(2)\ndef process(value): return value"


@pytest.fixture(scope="module")
def agent(workspace):
    workspace.person("runtime create staging --yes")
    publish(workspace.agent(), "shout", "value.upper() + config.suffix", config_schema=SUFFIX)
    return workspace.agent()


def deploy(agent, backend, suffix, *flags):
    return chain(agent, backend, "shout", "--deploy", *flags, parameters={"suffix": suffix})


def statuses(agent, backend):
    return [row["status"] for row in agent(f"deployment list --backend {backend}")["items"]]


def test_two_runtimes_side_by_side(agent):
    first = deploy(agent, "sides", "1", "--runtime", "staging")
    agent("backend change-parameter sides step suffix L --runtime local")
    agent("backend scale sides step 2 --runtime local")
    assert call(agent, "sides", "a") == "A1"
    second = agent("backend deploy sides --runtime local")
    assert (post(first["url"], "a"), post(second["url"], "a")) == ((200, "A1"), (200, "AL"))
    assert len(agent("deployment get sides@local")["vertices"][0]["pids"]) == 2
    assert agent.fails("backend call sides --data '\"a\"'")["code"] == "ambiguous"
    assert agent("backend deploy sides --runtime local --from staging")["revision"] == 1
    assert post(second["url"], "a") == (200, "A1")


def test_rollback_skips_restarts_and_what_was_rolled_back_from(agent):
    deployed = [deploy(agent, "steps", suffix) for suffix in "123"]
    agent("backend restart steps")
    for expected in "21":
        agent("backend rollback steps")
        assert call(agent, "steps", "") == expected
    assert agent.fails("backend rollback steps")["code"] == "not_found"
    agent(f"backend rollback steps --to {deployed[2]['deployment_id']}")
    assert call(agent, "steps", "") == "3"


def test_the_url_outlives_an_undeploy_and_can_be_rotated(agent):
    url = deploy(agent, "keyed", "!")["url"]
    [pid] = agent("deployment get keyed")["vertices"][0]["pids"]
    assert agent("backend undeploy keyed")["status"] == "stopped"
    assert (code(post(url, "a")), is_alive(pid)) == ("not_found", False)
    assert agent("backend deploy keyed")["url"] == url
    second = agent("backend forward keyed --rotate --grace 1h")["url"]
    assert post(url, "a") == post(second, "a") == (200, "A!")
    third = agent("backend forward keyed --rotate")["url"]
    assert [post(each, "a")[0] for each in (url, second, third)] == [404, 404, 200]


@pytest.mark.parametrize(
    ("name", "setup", "cause"),
    [
        ("raises", "raise KeyError('no model')", "no model"),
        ("exits", "raise SystemExit(3)", ""),
        ("hangs", "__import__('time').sleep(600)", ""),
    ],
)
def test_a_broken_deploy_fails_no_call_to_the_old_one(agent, name, setup, cause):
    url = deploy(agent, name, "!")["url"]
    publish(agent, name, f"{setup}\ndef process(value): return value")
    chain(agent, name, name)
    done = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        calls = itertools.takewhile(lambda _: not done.wait(0.01), itertools.count())
        answers = pool.submit(lambda: {post(url, "a") for _ in calls})
        error = agent.fails(f"backend deploy {name} --timeout {2 if name == 'hangs' else 60}")
        done.set()
    assert error["code"] == "deploy_failed" and "step" in error["error"] and cause in error["detail"]
    assert answers.result() == {(200, "A!")}
    assert statuses(agent, name) == ["failed", "running"]


def test_the_same_deploy_twice_at_once_and_a_client_killed_half_way(agent):
    publish(agent, "slow", SLOW)
    chain(agent, "twice", "slow")
    with agent.start("backend deploy twice") as client:
        eventually(lambda: data(agent.post("deployment list", {"backend": "twice"}))["count"])
        client.kill()
    assert data(agent.post("backend deploy", {"backend": "twice"}))["status"] == "running"
    assert statuses(agent, "twice") == ["running"]


def test_logs_errors_and_traces(agent):
    code = """
        import os, sys
        print("Grüße 🎉")
        def process(value):
            os.write(1, (b"x" * 999 + b"\\n") * 1000)
            print("read", repr(sys.stdin.read()))
            return 1 // value
    """
    publish(agent, "noisy", code, "Int64", "Int64")
    chain(agent, "noisy", "noisy", "--deploy")
    assert eventually(lambda: agent("backend logs noisy", env={"LC_ALL": "C"}))[0]["text"] == "Grüße 🎉"
    [row] = agent("backend call noisy --data 1 --trace")["trace"]
    assert (row["vertex"], row["input"], row["output"]) == ("step", "1", "1")
    eventually(lambda: agent("backend logs noisy --tail 1")[0]["text"] == "read ''")
    assert 20_000 < len(agent.text("backend logs noisy --tail 5000 --unfolded")) <= 32 * 1024
    error = agent.fails("backend call noisy --data 0")
    assert error["code"] == "component_error" and "ZeroDivisionError" in error["detail"]
    assert agent.fails("backend call noisy --data '\"1\"'")["code"] == "type_mismatch"
    health = agent("deployment get noisy")["vertices"][0]
    assert (health["calls"], health["errors"]) == (2, 1)


def test_a_secret_is_resolved_at_deploy_masked_and_encrypted(workspace, agent):
    person = workspace.person
    assert "agent" in person("secret create shared --agents --yes", stdin="first-value\n")["warnings"][0]
    code = """
        print(config.api_key)
        def process(value):
            assert value, config.api_key
            return config.api_key
    """
    publish(agent, "keyed", code, config_schema=API_KEY)
    chain(agent, "secretive", "keyed")
    error = agent.fails("backend change-parameter secretive step api_key typed-value")
    assert error["code"] == "not_found" and "typed-value" not in str(error)
    agent("backend change-parameter secretive step api_key shared")
    agent("backend deploy secretive")
    shown = [
        agent.fails("backend call secretive --data '\"\"'"),
        eventually(lambda: agent("backend logs secretive")),
    ]
    assert "first-value" not in str(shown)
    assert person("secret rotate shared --yes", stdin="second-value")["restart"] == ["secretive@local"]
    assert call(agent, "secretive", "x") == "first-value"
    agent("backend restart secretive")
    assert call(agent, "secretive", "x") == "second-value"
    assert person.fails("secret delete shared --yes")["code"] == "in_use"
    for path in (*workspace.home.glob("workspace.db*"), *workspace.home.glob("logs/**/*.*")):
        assert b"-value" not in path.read_bytes(), path


def test_files_and_folders_are_stored_once_and_bound_read_only(workspace, agent):
    first, second = upload(agent, "a.txt", "same", readme="About otters"), upload(agent, "b.txt", "same")
    assert first["digest"] == second["digest"]
    assert [row["name"] for row in agent("file list --query OTTER")["items"]] == ["a.txt"]
    workspace.write("corpus/deep/c.txt", "nested")
    agent("file upload corpus --type dataset --readme Corpus")
    agent("file download corpus copy")
    assert (workspace.folder / "copy/deep/c.txt").read_text() == "nested"
    code = """
        def process(mode):
            with open(config.one, mode) as one, open(config.many + "/deep/c.txt") as two:
                return one.read() + two.read()
    """
    slots = {
        "one": {"file_type": "text", "config_key": "one"},
        "many": {"file_type": "dataset", "config_key": "many"},
    }
    publish(agent, "reader", code, file_schema=slots)
    chain(agent, "reading", "reader", "--deploy", files={"one": "a.txt", "many": "corpus"})
    assert call(agent, "reading", "r") == "samenested"
    assert "PermissionError" in agent.fails("backend call reading --data '\"r+\"'")["detail"]
    assert agent.fails("backend add-file reading step corpus --key one")["code"] == "type_mismatch"
    assert agent.fails("file delete a.txt --yes")["code"] == "in_use"
    lone = upload(agent, "lone.txt", "only here")
    for name in ("b.txt", "lone.txt"):
        agent(f"file delete {name} --yes")
    assert workspace.person("trash empty --yes")["deleted"] == 2
    assert [(workspace.home / "blobs" / each["digest"]).exists() for each in (first, lone)] == [True, False]


def test_a_cache_outlives_deploys_and_prereleases_have_their_own(workspace, agent):
    code = """
        import os, pathlib
        starts = pathlib.Path(os.environ["PPL_CACHE_DIR"], "starts")
        with starts.open("a") as stream:
            stream.write("x")
        def process(value):
            return starts.read_text()
    """
    release(workspace, "cached", code)
    chain(agent, "cached", "cached", "--deploy")
    agent("backend redeploy cached")
    assert call(agent, "cached", "") == "xx"
    assert agent("component run cached --data '\"\"'")["output"] == "x"
    agent("backend deploy cached --runtime staging")
    assert call(agent, "cached", "", "--runtime", "staging") == "x"


def test_a_component_is_confined(workspace, agent):
    if workspace.person("server status")["sandbox"] != "full":
        pytest.skip("this kernel has no full Landlock")
    other = agent("component get shout --version 1")["digest"]
    code = """
        import os, sys
        def process(attempt):
            try:
                eval(attempt)
            except PermissionError:
                return "refused"
            return "allowed"
    """
    publish(agent, "curious", code)
    chain(agent, "curious", "curious", "--deploy")
    home = workspace.home
    readable = [
        "login.json",
        "secret.key",
        "run/server.json",
        f"blobs/{other}",
        f"node/sources/{other}/src/main.py",
    ]
    attempts = [
        f"open({str(path)!r}).close()" for path in (*home.glob("workspace.db"), *map(home.joinpath, readable))
    ]
    attempts += [
        "open(sys.prefix + '/planted.pth', 'w')",
        "open(__file__, 'a')",
        f"os.kill({workspace.record['pid']}, 0)",
    ]
    assert {attempt: call(agent, "curious", attempt) for attempt in attempts} == dict.fromkeys(
        attempts, "refused"
    )
    assert call(agent, "curious", "open('scratch.txt', 'w').close()") == "allowed"


def test_a_runtime_bounds_its_workers(workspace, agent):
    workspace.person("runtime create small --max-workers 1 --yes")
    deploy(agent, "first", "!", "--runtime", "small")
    agent("backend redeploy first")
    chain(agent, "second", "shout")
    assert "max_workers" in agent.fails("backend deploy second --runtime small")["error"]
    assert workspace.person.fails("runtime delete small --yes")["code"] == "in_use"
    assert workspace.person.fails("runtime update small --protected --yes")["code"] == "conflict"
    agent("backend undeploy first")
    workspace.person("runtime delete small --yes")


def test_an_application_serves_its_page_and_routes_its_roles(workspace, agent):
    deploy(agent, "behind", "!")
    builder = workspace.agent("application")
    for page in ("one", "two"):
        url = builder(
            "application", "deploy", application_folder(workspace, "site", {"shout": "behind"}, page)
        )["url"]
    assert urllib.request.urlopen(url).read() == b"two"
    assert post(url + "api/shout", "hi") == (200, "HI!")
    assert builder("application rollback site")["release"] == 1
    assert urllib.request.urlopen(url).read() == b"one"
    agent("backend undeploy behind")
    assert "application site" in agent.fails("backend delete behind")["detail"]
    builder("application delete site --yes")
    agent("backend deploy behind")
    assert post(url + "api/shout", "hi")[0] == 404
    builder("trash restore site")
    assert post(url + "api/shout", "hi") == (200, "HI!")
