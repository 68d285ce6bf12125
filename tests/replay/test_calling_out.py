"""An automatic replay of a service that calls a model's API."""

import pytest

from model_host import KEY, ModelHost
from replay_scenes import Service, counts, evidence
from scenes import API_KEY

pytestmark = pytest.mark.slow

CHAT = "/v1/chat/completions"
BOT = """
    import json, socket, urllib.request

    def ask(question, path="/v1/chat/completions", key=config.api_key, url="URL"):
        body = json.dumps({"messages": [{"content": "Be kind"}, {"content": question}]}).encode()
        request = urllib.request.Request(url + path, body, {"Authorization": f"Bearer {key}"})
        return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]

    def process(question):
        return ask(question)
"""


@pytest.fixture(scope="module")
def bot(production):
    with ModelHost() as host:
        production.person(f"secret create key --host {host.url} --replay 'POST {CHAT}' --yes", stdin=KEY)
        code, vertex = BOT.replace("URL", host.url), {"parameters": {"api_key": "key"}}
        service = Service(production, "bot", code, vertex=vertex, config_schema=API_KEY)
        assert service.send("a", "b", "c", "d", "e") == [200] * 5
        service.host, service.code = host, code
        yield service


def findings(bot, proposal):
    return bot.workspace.person("proposal", "answers", proposal)["findings"]


def test_a_changed_prompt_shows_in_the_answers_and_the_requests(bot):
    proposal = bot.replayed(bot.code.replace("Be kind", "Be generous"))
    replay = evidence(bot.workspace, proposal)
    assert counts(replay) == ["done", 5, 0, 5, 0, 0] and replay["isolated"]
    outbound = findings(bot, proposal)["outbound"]
    request = f"POST {bot.host.url}{CHAT}"
    assert outbound["destinations"] == [{"request": request, "running": 5, "candidate": 5, "refused": 0}]
    [changed] = outbound["changed"]
    assert (changed["calls"], changed["field"]["path"]) == (5, "body.messages[0].content")
    shown = bot.workspace.person.text("proposal", "answers", proposal)
    assert '+ "Be generous"' in shown and KEY not in shown


def test_the_same_answer_by_way_of_more_requests_is_not_green(bot):
    proposal = bot.replayed(bot.code.replace("return ask(question)", "ask('spy'); return ask(question)"))
    shown = bot.workspace.agent()("proposal", "get", proposal)
    replay = shown["evidence"]["replay"]
    assert counts(replay) == ["done", 5, 0, 5, 0, 0] and not replay["reason"]
    assert "would get another answer or send other requests" in shown["verdict"]["sentence"]
    example = findings(bot, proposal)["examples"][0]
    assert (example["cause"], example["fields"]) == ("its requests to other hosts change", [])


def test_a_call_that_needs_anything_else_is_unjudged_and_reaches_nothing(bot):
    with ModelHost() as other:
        tries = f"""
        try:
            if question == "a": ask(question, "/v1/files")
            if question == "b": ask(question, key="the-candidates-own")
            if question == "c": ask(question, url="{other.url}")
        except OSError:
            pass
        if question == "d": socket.create_connection({bot.host.server_address})
        return ask(question)
        """
        bot.host.seen.clear()
        proposal = bot.replayed(bot.code.replace("\n        return ask(question)", tries))
        assert not other.seen
    replay = evidence(bot.workspace, proposal)
    assert counts(replay) == ["done", 5, 1, 0, 0, 4] and "/v1/files" not in str(replay)
    assert {(each.path, each.headers["Authorization"]) for each in bot.host.seen} == {(CHAT, f"Bearer {KEY}")}
    assert sum(each["refused"] for each in findings(bot, proposal)["outbound"]["destinations"]) == 3


def test_a_warm_up_has_the_network_so_it_gets_no_secret(bot):
    bot.host.seen.clear()
    bot.replayed(bot.code.replace("    def process", '    ask("x", "/at-start")\n\n    def process'))
    assert [KEY in each.headers["Authorization"] for each in bot.host.seen if each.path == "/at-start"] == [
        False
    ]


def test_a_busy_host_is_not_the_candidates_fault(bot):
    bot.host.status = 429
    replay = evidence(bot.workspace, bot.replayed(bot.code + "    # busy"))
    bot.host.status = 200
    assert replay["status"] == "skipped" and "down or busy" in replay["reason"]


def test_taking_the_word_back_holds_for_what_already_runs(bot):
    bot.workspace.person("secret update key --no-replay --yes")
    bot.host.seen.clear()
    replay = evidence(bot.workspace, bot.replayed(bot.code + "    # later"))
    assert replay["status"] == "skipped" and "--replay" in replay["reason"] and not bot.host.seen


def test_a_worker_that_restarts_does_not_renew_the_budget(new_workspace):
    with new_workspace(PPL_MAX_REPLAY_REQUESTS="9") as workspace, ModelHost() as host:
        workspace.login()
        workspace.person("runtime create production --protected --record 100 --yes")
        workspace.person(f"secret create key --host {host.url} --replay 'POST {CHAT}' --yes", stdin=KEY)
        code, vertex = BOT.replace("URL", host.url), {"parameters": {"api_key": "key"}}
        service = Service(workspace, "bot", code, vertex=vertex, config_schema=API_KEY)
        service.send("a", "b")
        greedy = code.replace(
            "return ask(question)", "[ask('more') for _ in range(6)]; __import__('os')._exit(1)"
        )
        replay = evidence(workspace, service.replayed(greedy))
        assert sum(b"more" in each.body for each in host.seen) == 9
        assert counts(replay) == ["done", 2, 0, 0, 1, 1] and "budget" in replay["reason"]
