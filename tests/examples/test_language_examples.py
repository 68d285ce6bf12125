"""The embedding and search examples, with the real model. They share one download of it."""

import json
import math
import re
import select
import socket
import subprocess
from pathlib import Path

import psutil
import pytest

from browser import chromium, open_page
from harness import eventually, post
from ppl.sandbox import landlock
from prerequisites import missing

pytestmark = pytest.mark.downloads

SENTENCES = ["The cat sleeps on the sofa.", "A kitten is napping on the couch.", "Interest rates rose again."]


@pytest.fixture(scope="module")
def url(workspace, follow_readme):
    follow_readme("text-embedding")
    return workspace.person("backend forward sentences")["url"]


def test_related_sentences_are_closer_than_unrelated_ones(url):
    command = ["curl", "-fsS", "-H", "content-type: application/json", "-d", json.dumps(SENTENCES), url]
    answer = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    cat, kitten, rates = answer["embeddings"]
    assert len(cat) == 384 and math.hypot(*cat) == pytest.approx(1, abs=1e-5)
    assert math.dist(cat, kitten) < min(math.dist(cat, rates), math.dist(kitten, rates))
    assert answer["similarity"][0][1] > 0.5 and answer["similarity"][0][2] < 0.2


def test_a_text_of_any_length_has_a_vector(url):
    status, answer = post(url, ["", "many words " * 5000])
    assert (status, [len(vector) for vector in answer["embeddings"]]) == (200, [384, 384])


def test_an_empty_list_has_no_vectors(url):
    assert post(url, []) == (200, {"embeddings": [], "similarity": []})


def test_the_model_runs_confined(url, workspace):
    if "files" not in landlock.features():
        missing("The kernel lacks Landlock.")
    assert workspace.person("server status")["sandbox"] in ("full", "partial")
    vertices = workspace.person("deployment get sentences@local")["vertices"]
    (pid,) = next(vertex["pids"] for vertex in vertices if vertex["name"] == "embed")
    # /proc does not show Landlock, but the sandbox's filter comes with it. A container may add its own.
    assert seccomp_filters(pid) > seccomp_filters(psutil.Process(pid).ppid())


def seccomp_filters(pid):
    return int(re.search(r"Seccomp_filters:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def test_the_model_is_kept_in_the_cache(url, workspace):
    assert list(workspace.home.glob("node/caches/*/huggingface/hub/*MiniLM*/snapshots/*/onnx/*.onnx"))


def test_a_later_start_does_not_reach_for_the_hub(url, workspace):
    # One text is a batch of one each time, so its numbers are the same.
    text = ["The ferry leaves at noon."]
    before = post(url, text)
    workspace.person("server stop")
    with socket.create_server(("127.0.0.1", 0)) as hub:
        workspace.person("server start", env={"HF_ENDPOINT": f"http://127.0.0.1:{hub.getsockname()[1]}"})

        def is_back():
            assert not select.select([hub], [], [], 0)[0], "it called the hub"
            return workspace.person("server status")["gateway_pid"] and post(url, text) == before

        eventually(is_back, 180)


def test_agents_build_a_search_that_answers_in_a_browser(url, workspace, follow_readme):
    with chromium() as browser, open_page(browser) as page:
        page.goto(follow_readme("semantic-search")[-1].split()[-1])
        page.get_by_label("Question", exact=True).fill("Little bugs are buzzing around")
        page.get_by_role("button", name="Ask").click()
        page.wait_for_selector("li")
        titles = page.locator("li h2").all_inner_texts()
        assert (titles[0], len(titles)) == ("Fungus gnats", 3)

        page.get_by_role("button", name="vacation").click()
        page.wait_for_selector("li:first-child h2:text('Going away')")
    assert len(workspace.person("component versions embed_text")) == 1
    changes = workspace.person("audit list --limit 100")["items"]
    assert {entry["operation"] for entry in changes if entry["profile"] == "human"} <= {"login", "mode"}
