"""Making evals, running them, and their scores in proposals."""

import json

import pytest

from eval_scenes import HALF_WRONG, RIGHT, add_eval, cases_file, scores
from replay_scenes import Service
from scenes import API_KEY, chain, publish, upload

pytestmark = pytest.mark.in_process

JUDGE = """
    class Close:
        def __init__(self, within: int = 0):
            self.within = within

        def __call__(self, input: int, output: int, expect: int) -> float:
            if input == 99:
                return 1.5
            return 1.0 if output == expect else 0.5 if abs(output - expect) <= self.within else 0.0

    def positive(output: int) -> bool:
        return output > 0

    def odd(answer: int, truth: int) -> float:
        return 1.0
"""


@pytest.fixture(scope="module")
def agent(workspace):
    agent = workspace.agent()
    workspace.person("runtime create production --protected --record 10 --yes")
    publish(agent, "half", f"1 // 0 if value == 3 else {HALF_WRONG}", "Int64", "Int64")
    chain(agent, "half", "half")
    workspace.write("judge/score.py", JUDGE)
    return agent


def test_a_run_gives_the_score_and_the_worst_cases(workspace, agent):
    made = add_eval(agent, "open", "half", "--min", "0.9")
    assert (made["cases"], made["sealed"], made["scorer"]) == (20, False, None)
    result = agent("eval run open")
    assert (result["score"], result["passed"]) == (0.5, False)
    assert [case["number"] for case in result["worst"]] == list(range(1, 11))
    first, _, third = (case["candidate"] for case in result["worst"][:3])
    assert first == {"score": 0, "output": "0", "fault": "output: expected 2, found 0"}
    assert "ZeroDivisionError" in third["fault"]
    assert agent.fails("eval delete open")["code"] == "confirmation_required"
    agent("eval delete open --yes")
    assert agent("eval list --backend half")["count"] == 0


@pytest.mark.slow
def test_a_scorer_is_pinned_and_a_case_that_it_cannot_score_is_no_pass(workspace, agent):
    flags = ("--scorer", "judge/score.py:Close", "--param", "within=2", "--min", "0.6")
    add_eval(workspace.person, "close", "half", *flags, cases=[(1, 2), (2, 4), (11, 22), (99, 198)])
    workspace.write("judge/score.py", JUDGE.replace("0.5 if", "1.0 if"))
    publish(agent, "close", "1.0", "Int64", "Double")
    result = agent("eval run close")
    # It would reach 0.625 if the last case scored 1.
    assert (result["score"], result["passed"]) == (0.375, None)
    assert "1 case could not be scored, because the scorer" in result["reason"]
    assert "✓" not in workspace.person.text("eval run close")
    workspace.person("eval update close --scorer judge/score.py:positive --yes")
    assert agent("eval run close")["score"] == 0.5
    error = agent.fails("eval create odd --backend half --data close.jsonl --scorer judge/score.py:odd")
    assert error["code"] == "invalid" and "answer, truth" in error["error"]


@pytest.mark.parametrize(
    ("name", "content", "fault"),
    [
        ("a.jsonl", '{"input": 1, "expect": 2}\n\n{"input": 1}\n', "Line 3 of a.jsonl is not a case"),
        ("a.jsonl", "\n", "no cases"),
        ("a.json", '[\n{"input": 1, "expect": 2}]', "one JSON document"),
        ("a.csv", "value,answer\n1,2\n", "no column named expect"),
        ("a.csv", "value,expect\n1,2\n2,four\n", "On line 3 of a.csv, expect is not of the type Int64"),
        ("a.csv", "value,expect\none,2\n", "Line 2 of a.csv is not of the graph's input type"),
    ],
)
def test_faulty_data_is_refused_with_its_line(workspace, agent, name, content, fault):
    error = agent.fails(
        "eval", "create", "faulty", "--backend", "half", "--data", workspace.write(name, content)
    )
    assert fault in error["error"]
    assert agent.fails("eval get faulty")["code"] == "not_found"


@pytest.mark.slow
def test_a_table_is_read_by_the_graphs_types(workspace, agent):
    publish(agent, "price", "value['count'] * value['each']", "{count: Int64, each: Double}", "Double")
    chain(agent, "price", "price")
    workspace.write(
        "price.csv", "Prices, week 3\n\nExpect;Note;Each;Count\n3,0;a;1,5;2\n0,3;b;0,1;3\n1;c;1;7\n"
    )
    made = agent("eval create price --backend price --data price.csv")
    assert made["warnings"] == ["The graph has no input for these columns: Note."]
    result = agent("eval run price")
    assert (result["score"], result["passed"]) == (0.6667, None)
    assert [case["input"] for case in result["worst"]] == ['{"count":7,"each":1.0}']


@pytest.mark.slow
def test_cases_run_on_several_workers_with_progress(workspace, agent):
    code = "import os, time\ndef process(value):\n    time.sleep(0.02)\n    return os.getpid()"
    publish(agent, "pid", code, "Int64", "Int64")
    chain(agent, "pid", "pid")
    # Every case fails, and the last twenty are shown only if they score the least.
    scorer = "def late(input: int, output: int) -> float:\n    return 0.5 if input < 580 else 0\n"
    workspace.write("late/score.py", scorer)
    add_eval(agent, "pid", "pid", "--scorer", "late/score.py:late", cases=[(n, 0) for n in range(600)])
    done = agent.run("eval run pid --verbosity all")
    assert "Running the candidate: 40% of 600 cases" in done.stderr
    worst = json.loads(done.stdout)["data"]["worst"]
    assert len({case["candidate"]["output"] for case in worst}) > 1


@pytest.mark.slow
def test_a_proposal_scores_both_revisions_with_their_own_files_and_parameters(workspace, agent):
    person = workspace.person
    code = "value * int(open(config.weights).read()) if value > config.floor else 0"
    settings = {
        "file_schema": {"weights": {"file_type": "text", "config_key": "weights"}},
        "config_schema": {"floor": {"type": "Int64", "default": 0}},
    }
    upload(agent, "two.txt", "2")
    upload(agent, "three.txt", "3")
    Service(workspace, "model", code, "Int64", "Int64", vertex={"files": {"weights": "two.txt"}}, **settings)
    add_eval(person, "exam", "model", "--min", "0.9")
    propose = "proposal create --reason Weekly -- backend deploy model --runtime production"

    agent("backend change-parameter model step floor 7 --runtime production")
    proposal = agent(propose)["id"]
    seen = scores(agent, proposal)["exam"]
    assert (seen["running"], seen["candidate"], seen["passed"]) == (1, 0.65, False) and "paired" not in seen
    assert agent("proposal", "get", proposal)["evidence"]["evals"] == [seen]
    assert agent("proposal", "cases", proposal)[0]["worst"] is None
    (report,) = person("proposal", "cases", proposal)
    assert report["paired"] == {"verdict": "worse", "p_value": 0.0156, "worse": 7, "better": 0}
    assert [(case["running"]["output"], case["candidate"]["output"]) for case in report["worst"][:2]] == [
        ("2", "0"),
        ("4", "0"),
    ]
    assert "(worse, beyond chance)" in person.text("proposal", "get", proposal)

    # A change to the eval scores the pending proposal anew.
    person("eval", "update", "exam", "--yes", "--data", cases_file(workspace, "exam", [(8, 16), (9, 18)]))
    assert scores(agent, proposal)["exam"]["passed"] is True

    agent("backend add-file model step three.txt")
    assert scores(agent, agent(propose)["id"])["exam"]["candidate"] == 0


@pytest.mark.slow
def test_a_first_deploy_is_scored_alone_and_code_that_does_not_start_scores_nothing(workspace, agent):
    publish(agent, "broken", "raise SystemExit('no model')\ndef process(value): pass", "Int64", "Int64")
    chain(agent, "broken", "broken")
    add_eval(workspace.person, "first", "broken", "--min", "0.1")
    proposal = agent("proposal create --reason New -- backend deploy broken --runtime production")["id"]
    seen = scores(agent, proposal)["first"]
    assert (seen["running"], seen["candidate"], seen["passed"]) == (None, 0, False)
    assert "no model" in workspace.person("proposal", "cases", proposal)[0]["notes"][0]


@pytest.mark.slow
def test_code_that_holds_a_secret_is_scored_only_when_a_person_lifts_the_isolation(workspace, agent):
    workspace.person("secret create key --yes", stdin="12345678")
    publish(agent, "keyed", "value * 2 + int(config.api_key) * 0", "Int64", "Int64", config_schema=API_KEY)
    chain(agent, "keyed", "keyed", parameters={"api_key": "key"})
    add_eval(agent, "keyed", "keyed")
    assert agent.fails("eval run keyed")["code"] == "test_failed"
    assert "without its secrets" in workspace.person.fails("eval run keyed")["detail"]
    assert workspace.person.fails("eval run keyed --unisolated")["code"] == "confirmation_required"
    assert workspace.person("eval run keyed --unisolated --yes")["score"] == 1


def test_a_table_may_have_other_columns_beside_input(workspace, agent):
    chain(agent, "plain", "half")
    workspace.write("plain.csv", "id,Input,expect\na,11,22\n")
    made = agent("eval create plain --backend plain --data plain.csv")
    assert (made["cases"], made["warnings"]) == (1, ["The graph has no input for these columns: id."])


@pytest.mark.slow
def test_a_web_app_is_scored_as_its_tests_are_on_a_copy_of_its_volume(workspace, agent):
    app = """
        import os

        def app(environ, start_response):
            with open(os.environ["PPL_VOLUME_VISITS"] + environ["PATH_INFO"], "a+") as file:
                file.write("x"), file.seek(0)
                start_response("200 OK", [("content-type", "text/plain")])
                return [file.read().encode()]
    """
    workspace.write("site/app.py", app)
    agent("deploy site/app.py:app --name site --volume visits")
    agent("backend call site --path /a")
    cases = [({"path": "/a"}, {"body": "xx"}), ({"path": "/b"}, {"body": "xx"}), ({"path": "/c"}, {})]
    add_eval(agent, "site", "site", cases=cases)
    for _ in range(2):
        assert [case["number"] for case in agent("eval run site")["worst"]] == [2]


@pytest.mark.slow
def test_a_case_that_kills_its_worker_costs_no_other(workspace, agent):
    code = "import os\ndef process(value):\n    return value * 2 if value % 10 else os._exit(1)"
    publish(agent, "fatal", code, "Int64", "Int64")
    chain(agent, "fatal", "fatal")
    add_eval(agent, "fatal", "fatal")
    assert [case["number"] for case in agent("eval run fatal")["worst"]] == [10, 20]


@pytest.mark.slow
def test_a_hidden_evals_scorer_calls_a_model_by_the_rules_of_a_replay(workspace, agent, receiver):
    host, person = receiver.url.partition("/hooks")[0], workspace.person
    person(
        "secret", "create", "judge", "--host", host, "--replay", "POST /judge", "--yes", stdin="real-value"
    )
    judge = """
        from urllib.request import Request, urlopen

        class Judge:
            def __init__(self, url: str, key: str):
                self.url, self.headers = url, {"Authorization": key}

            def __call__(self, output: int) -> float:
                return urlopen(Request(self.url, b"{}", self.headers)).status / 408
    """
    workspace.write("asking/judge.py", judge)
    workspace.write(
        "asking/pyproject.toml", '[tool.ppl.Judge]\nconfig_schema.key = {type = "String", secret = true}\n'
    )
    scorer = f"--scorer asking/judge.py:Judge --secret key=judge --yes --param url={host}"
    add_eval(person, "judged", "half", "--hidden", *f"{scorer}/judge".split(), cases=[(11, 0), (12, 0)])
    assert agent("eval run judged")["score"] == 0.5
    assert [post.headers["Authorization"] for post in receiver.posts] == ["real-value"] * 2
    assert person.fails("secret delete judge --yes")["code"] == "in_use"
    person(f"eval update judged {scorer}/other")
    assert "no secret's --replay allows" in person.fails("eval run judged")["detail"]
    assert len(receiver.posts) == 2


@pytest.mark.slow
def test_a_person_adds_a_recorded_call_to_a_hidden_eval(workspace, agent):
    person = workspace.person
    service = Service(workspace, "live", RIGHT, "Int64", "Int64")
    add_eval(person, "traffic", "live", "--hidden", cases=[(11, 22)])
    add_eval(person, "public", "live", cases=[(11, 22)])
    service.send(4)
    proposal = service.replayed(HALF_WRONG)
    assert scores(agent, proposal)["traffic"]["candidate"] == 1
    (example,) = person("proposal", "answers", proposal)["findings"]["examples"]
    adding = f"--proposal {proposal} --call {example['call']} --expect"
    assert person.fails(f"eval add public {adding} 8")["code"] == "conflict"
    assert person.fails(f"eval add traffic {adding} eight")["code"] == "invalid"
    assert [person(f"eval add traffic {adding} {answer}")["cases"] for answer in (9, 8)] == [2, 2]
    seen = scores(agent, proposal)["traffic"]
    assert (seen["running"], seen["candidate"], seen["passed"]) == (1, 0.5, None)


def test_an_agent_may_propose_a_lower_mark_but_not_other_cases(workspace, agent):
    chain(agent, "spare", "half")
    add_eval(workspace.person, "mark", "spare", "--min", "0.9")
    assert agent.fails("backend delete spare")["code"] == "sealed"
    workspace.write("lenient/score.py", "def always(output: int) -> float:\n    return 1")
    add_eval(agent, "own", "spare")
    for flag in ("--data mark.jsonl", "--scorer lenient/score.py:always"):
        for name, code in (("mark", "sealed"), ("own", "usage")):
            assert (
                agent.fails(f"proposal create --reason Easier -- eval update {name} {flag}")["code"] == code
            )
    proposal = agent("proposal create --reason Easier -- eval update mark --min 0.5")["id"]
    assert agent("proposal", "get", proposal)["gains"][0]["text"] == "mark passes with a score of 0.5."
    workspace.person("proposal", "approve", "--yes", proposal)
    assert agent("eval get mark")["min"] == 0.5
