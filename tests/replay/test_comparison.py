"""Which answers count as the same, and what is recorded."""

import asyncio
import base64
import json
import random

import pytest
from msgspec import msgpack

from ppl.api import proposal
from ppl.api.replay import Findings
from ppl.command import evidence
from ppl.errors import PplError
from ppl.formats.manifest import parse_manifest
from ppl.home import Home
from ppl.runtime.gateway.recorder import Recorder
from ppl.runtime.recordings import RecordedCall, Recording, Sample, keep_only
from ppl.runtime.reports import ABANDONED
from ppl.runtime.request_log import Entry, RequestLog, RequestLogReader
from ppl.services.replays import compare, outbound
from ppl.services.replays.compare import Judge, Replayed
from ppl.services.replays.report import describe, not_compared
from ppl.services.replays.trial import OVER_BUDGET, Answer
from ppl.typelang.catalogue import CATALOGUE

PIXEL = CATALOGUE["Image"].example


def answer(value):
    return value if isinstance(value, Answer) else Answer(json.dumps(value).encode(), 0.001)


def judged(*calls, varies=(), body=b"null", is_raw=False):
    """Each call is production's answer, the running revision's two, and then the candidate's."""
    replayed = []
    for production, first, second, new in (map(answer, call) for call in calls):
        call = RecordedCall(
            0, body, is_raw, not production.error, production.output or None, production.error
        )
        replayed.append(Replayed(call, first, new, second))
    judge = Judge(replayed, frozenset(tuple(path.split(".")) for path in varies))
    for each in replayed:
        judge.decide(each)
    findings = Findings(revision=1)
    describe(findings, replayed, judge)
    return [each.cause or each.outcome for each in replayed], findings


def outcomes(running, candidate, count=30, **options):
    """Of two functions of a call's number."""
    calls = ((running(n), running(n), running(n), candidate(n)) for n in range(1, count + 1))
    return set(judged(*calls, **options)[0])


@pytest.mark.parametrize(
    ("running", "candidate", "outcome"),
    [
        (0.3, 0.1 + 0.2, "same"),
        (2, 2.0, "same"),
        (0.0, 1e-9, "different"),
        (1e-8, -4e-8, "different"),
        ([1e6, 1e-8], [1e6, -4e-8], "different"),
        (19.99, 19.98, "different"),
        (10**12, 10**12 + 1, "different"),
        (1, True, "different"),
        ([1], [True], "different"),
        (1, "1", "different"),
        ([], {}, "different"),
        ([1], [1, 1], "different"),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, "same"),
        ({"a": None}, {}, "different"),
    ],
)
def test_a_steady_answer(running, candidate, outcome):
    assert judged((running, running, running, candidate))[0] == [outcome]


@pytest.mark.parametrize(
    ("answers", "undeclared", "declared"),
    [
        ([{"id": n, "n": 1} for n in range(4)], compare.VARIES, "same"),
        ([[{"id": n, "n": 1}] for n in range(4)], compare.VARIES, "same"),
        ([{"id": n, "n": n // 3} for n in range(4)], "different", "different"),
        ([{"id": n, "n": 1} for n in range(3)] + [{"n": 1}], "different", "different"),
        ([{"id": n, "n": 1} for n in (0, 1, 2, None)], compare.VARIES, "different"),
        ([{"user": {"id": n}} for n in range(4)], compare.VARIES, compare.VARIES),
        ([{"id": n} for n in range(4)], compare.VARIES, compare.ALL_DECLARED),
        ([{f"x{n}": 0} for n in range(4)], compare.VARIES, compare.VARIES),
    ],
)
def test_a_field_that_varies_is_passed_over_only_if_it_is_declared(answers, undeclared, declared):
    assert judged(answers)[0] + judged(answers, varies=["id"])[0] == [undeclared, declared]


RAISED, OTHER = Answer(error="It raised ValueError"), Answer(error="It raised KeyError")
UNRECORDED, UNSENT = Answer(), Answer(obstacle=OVER_BUDGET)


@pytest.mark.parametrize(
    ("answers", "outcome"),
    [
        (("Paris", "I do not know", "I do not know", "I do not know"), compare.NOT_REPRODUCED),
        (("Paris", "I do not know", "I do not know", "Rome"), compare.NOT_REPRODUCED),
        ((1000.5, 1000.0, 1000.0, 1000.0), compare.NOT_REPRODUCED),
        (("a", RAISED, RAISED, RAISED), compare.NOT_REPRODUCED),
        ((RAISED, "a", "a", "a"), compare.NOT_REPRODUCED),
        ((RAISED, RAISED, RAISED, RAISED), "same"),
        ((RAISED, RAISED, RAISED, OTHER), compare.BOTH_FAIL),
        ((OTHER, RAISED, RAISED, RAISED), compare.BOTH_FAIL),
        ((RAISED, RAISED, RAISED, "a"), "different"),
        (("a", "a", "a", RAISED), "failed"),
        (("a", "a", RAISED, "b"), compare.VARIES),
        (("a", "a", "a", UNSENT), OVER_BUDGET),
        (("a", UNSENT, UNSENT, UNSENT), OVER_BUDGET),
        ((UNRECORDED, "a", "a", "a"), compare.NOT_RECORDED),
        ((UNRECORDED, "a", "a", "b"), "different"),
    ],
)
def test_only_a_copy_that_answers_as_production_did_can_judge(answers, outcome):
    assert judged(answers)[0] == [outcome]


def test_sampled_answers_judge_nothing_even_where_they_match_by_chance():
    draw = random.Random(1)

    def tokens(_):
        return draw.choices(["yes", "no"], k=draw.randint(1, 2))

    for sample in (lambda _: draw.choice(["yes", "no"]), tokens):
        assert outcomes(sample, sample) == {compare.VARIES}
    assert outcomes(lambda _: draw.choice(["yes", "no"]), lambda _: "yes") == {compare.VARIES}


def test_one_flaky_call_hides_nothing_in_the_others():
    assert judged("aabc", *["aaac"] * 4)[0] == [compare.VARIES, *["different"] * 4]


def test_a_random_number_hides_nothing_in_the_one_beside_it():
    draw = random.Random(2).random
    assert outcomes(lambda n: [n / 7, draw()], lambda n: [n / 7 * -99, draw()]) == {"different"}
    assert outcomes(lambda n: [1e6, 2e6, draw()], lambda n: [1e6, 2e6, 0.0]) == {compare.VARIES}


@pytest.mark.parametrize("size", [1e-9, 1, 1e9])
def test_jitter_sets_a_tolerance(size):
    draw = random.Random(3)

    def vector(n, factor=1):
        exact = random.Random(n)
        return [size * (factor * exact.gauss(0, 0.05) + draw.uniform(-2e-6, 2e-6)) for _ in range(200)]

    def score(n, factor=1):
        return size * factor * n * (1 + draw.uniform(-2e-6, 2e-6))

    for running in (vector, score):
        assert outcomes(running, running) == {"same"}
        for factor in (0, 1.01):
            assert outcomes(running, lambda n: running(n, factor)) == {"different"}  # noqa: B023


def test_what_was_not_compared_is_shown_side_by_side_however_much_else_differs():
    findings = judged(*[[f"{n}"] * 3 + ["new"] for n in range(30)], "abcd")[1]
    example = findings.examples[1]
    (field,) = example.fields
    assert (example.outcome, example.cause, findings.noise) == ("unjudged", compare.VARIES, ["output"])
    assert [side.text for side in (field.production, field.running, field.candidate)] == ['"a"', '"b"', '"d"']


def test_a_difference_cannot_hide_behind_length():
    filler = {f"key{number}": "x" * 5000 for number in range(50)}
    old, new = (filler | {"last": "y" * 50_000 + end} for end in ("old", "new"))
    (example,) = judged((old, old, old, new))[1].examples
    (field,) = example.fields
    assert example.is_cut and field.path == "output.last"
    assert field.running.text.endswith('yold"') and field.candidate.text.endswith('ynew"')


def test_only_pictures_that_are_harmless_become_pictures():
    drawing = base64.b64encode(b"<svg xmlns='http://www.w3.org/2000/svg'/>").decode()
    (example,) = judged((PIXEL, PIXEL, PIXEL, drawing), body=base64.b64decode(PIXEL), is_raw=True)[1].examples
    assert (
        example.input[0].value.picture
        == example.fields[0].running.picture
        == f"data:image/png;base64,{PIXEL}"
    )
    assert example.fields[0].candidate.picture == ""


def test_a_recording_is_bounded_in_bytes_and_cannot_come_back(tmp_path, monkeypatch):
    monkeypatch.setenv("PPL_MAX_RECORDING_BYTES", "25")
    home = Home(tmp_path)
    recording = Recording(home, "run_1", "end_1")
    keep_only(home, {"run_1": ["end_1"]})
    for number in range(5):
        recording.extend(Sample(100, [RecordedCall(number, b"01234", False, True, b"56789")]))
    assert [call.time for call in recording.calls()] == [3, 4]
    keep_only(home, {})
    with pytest.raises(FileNotFoundError):
        recording.extend(Sample(100))
    assert list(home.recordings.iterdir()) == []


def test_a_busy_endpoint_is_sampled_anew_after_each_save(tmp_path):
    keep_only(Home(tmp_path), {"run_1": ["end_1"]})
    recording = Recording(Home(tmp_path), "run_1", "end_1")

    async def two_bursts():
        recorder, kept = Recorder(recording, 2), []
        assert not recorder.begin(bytes(9 * 2**20), False, False)
        for burst in (range(1500), [7]):
            for call in filter(None, (recorder.begin(b"%d" % number, False, False) for number in burst)):
                call.end(200, None)
            await recorder.save()
            kept.append([call.body for call in recording.calls()])
        return kept

    assert asyncio.run(two_bursts()) == [[b"998", b"999"], [b"999", b"7"]]


def test_answers_are_bounded_one_by_one_and_together(tmp_path, monkeypatch):
    monkeypatch.setenv("PPL_MAX_RECORDING_BYTES", "400")
    keep_only(Home(tmp_path), {"run_1": ["end_1"]})
    recording = Recording(Home(tmp_path), "run_1", "end_1")

    async def record():
        recorder = Recorder(recording, 10)
        *stalled, crowded_out = (recorder.begin(b"", False, True) for _ in range(5))
        for call in (*stalled, crowded_out):
            call.add(b"1" * 90)
        crowded_out.end(200, None)
        for call in stalled:
            call.end(ABANDONED, None)
        for count in (0, 2, 3):
            call = recorder.begin(b"", False, True)
            for _ in range(count):
                call.add(b"1" * 40)
            call.end(200, None)
        await recorder.save()

    asyncio.run(record())
    assert [call.answer for call in recording.calls()] == [
        None,
        b"[]",
        b"[%b,%b]" % (b"1" * 40, b"1" * 40),
        None,
    ]


def test_a_recording_with_no_answers_opens(tmp_path):
    folder = Home(tmp_path).recordings / "run_1" / "end_1"
    folder.mkdir(parents=True)
    (folder / "calls").write_bytes(msgpack.encode([[1.5, b'"a"', False, True]]))
    assert Recording(Home(tmp_path), "run_1", "end_1").calls() == [
        RecordedCall(1.5, b'"a"', False, True, None)
    ]


def test_a_released_case_that_expects_nothing_is_not_passed():
    def said(unchecked):
        return evidence.verdict(
            proposal.TestEvidence(status="done", released=3, released_unchecked=unchecked)
        )

    assert said(1).startswith("It passes 2 of the 3 released cases. Nothing is expected in 1 of the 3")
    assert said(3).startswith("Nothing is expected in all 3 released cases.")


def test_a_declared_path_may_be_pasted_from_a_replay():
    def varies(text):
        return parse_manifest(
            b"name: A\nworker: {input_type: Bool, output_type: Bool, varies: %b}" % text
        ).varies

    assert varies(b"[id, 'output[*].items[*].id', 'output[1]']") == ("id", "items.id", "1")
    for mistake in (b"true", b"output", b"'id, time'"):
        with pytest.raises(PplError):
            varies(mistake)
    for whole in (b"[output]", b"['output[*]']"):
        with pytest.raises(PplError) as refused:
            varies(whole)
        assert "the whole output cannot" in str(refused.value.envelope())
    assert judged([[7, n] for n in range(4)], varies=["1"])[0] == ["same"]


def test_the_items_of_a_tuple_are_named_apart():
    findings = judged([[1.0, 0.1], [1.0, 0.2], [1.0, 0.3], [-99.0, 0.4]])[1]
    assert (findings.noise, [each.path for each in findings.changed]) == (["output[1]"], ["output[0]"])


def test_copies_that_agree_with_each_other_are_not_said_to_vary():
    causes, findings = judged("abbb")
    assert (causes, findings.noise) == ([compare.NOT_REPRODUCED], [])


def test_declared_fields_get_a_sentence_of_their_own_beside_a_cause():
    each = Replayed(None, None, None, None, cause=compare.ALL_DECLARED)
    assert not_compared([each], ["output.a"]).endswith("vary. The running revision's `varies` has output.a.")


def request(prompt="kind", to="POST a.example/chat", **more):
    return Entry("sent", to, json.dumps({"prompt": prompt, **more}))


def with_id(**changes):
    return request(id=random.getrandbits(60), **changes)


@pytest.mark.parametrize(
    ("running", "candidate", "paths"),
    [
        (lambda: [request()], lambda: [request("rude")], ["body.prompt"]),
        (lambda: [request()], lambda: [request(), request()], []),
        (lambda: [request()], lambda: [request(to="POST b.example/chat")], []),
        (lambda: [request()], lambda: [request(to="POST a.example/chat?all")], ["query"]),
        (lambda: [request()], list, []),
        (list, lambda: [request()], []),
        (lambda: [with_id()], lambda: [with_id(prompt="rude")], ["body.prompt"]),
        (lambda: [request(to=f"GET a.example/{random.random()}")], lambda: [request(), request()], []),
        (lambda: [with_id()], lambda: [with_id()], None),
        (lambda: [request("a"), request("b")], lambda: [request("b"), request("a")], None),
    ],
)
def test_requests_differ_only_in_what_the_running_revision_repeats(running, candidate, paths):
    answers = (Answer(b"1", requests=tuple(made())) for made in (running, candidate, running))
    replayed = [Replayed(RecordedCall(0, b"1", False, True, b"1"), *answers)]
    found = outbound.compared(replayed, outbound.changed(replayed))
    assert (found.calls, [each.field.path for each in found.changed]) == (paths is not None, paths or [])


def test_a_second_run_that_was_hindered_hides_no_change():
    running, candidate = (Answer(b"1", requests=(request(prompt),)) for prompt in ("kind", "rude"))
    retried = Answer(b"1", obstacle="busy", requests=running.requests * 2)
    assert outbound.changed([Replayed(RecordedCall(0, b"1", False, True, b"1"), running, candidate, retried)])


def test_long_queries_that_differ_only_at_their_ends_differ(tmp_path):
    reader = RequestLogReader(tmp_path / "requests")
    for end in "ab":
        RequestLog(str(reader.path), 1).write("sent", f"GET a.example/?q={'x' * 5000}{end}")
    first, second = reader.take()
    assert first != second and len(first.request) < 2000
