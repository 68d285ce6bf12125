"""Which answers count as the same."""

import asyncio
import base64
import json

import pytest

from ppl.api.replay import Findings
from ppl.home import Home
from ppl.runtime.gateway.recorder import Recorder
from ppl.runtime.recordings import RecordedCall, Recording, Sample, keep_only
from ppl.services.replays import judging
from ppl.services.replays.findings import describe
from ppl.services.replays.runs import Answer
from ppl.typelang.catalogue import CATALOGUE

PIXEL = CATALOGUE["Image"].example


def answer(value):
    return Answer(json.dumps(value).encode(), 0.001)


def judged(*calls, body=b"null", is_raw=False):
    """Each call is the running revision's two answers, and then the candidate's."""
    call = RecordedCall(0, body, is_raw, True)
    replayed = [judging.Replayed(call, answer(first), answer(new)) for first, _, new in calls]
    replayed = judging.without_noise(replayed, [answer(second) for _, second, _ in calls])
    findings = Findings(revision=1)
    describe(findings, replayed)
    return [each.outcome for each in replayed], findings


@pytest.mark.parametrize(
    ("first", "second", "candidate", "outcome"),
    [
        (0.3, 0.3, 0.1 + 0.2, "same"),
        (0.0, 0.0, 1e-9, "same"),
        (2, 2, 2.0, "same"),
        (19.99, 19.99, 19.98, "different"),
        (10**12, 10**12, 10**12 + 1, "different"),
        (1, 1, True, "different"),
        (1, 1, "1", "different"),
        ([], [], {}, "different"),
        ([1], [1], [1, 1], "different"),
        ({"a": 1, "b": 2}, {"a": 1, "b": 2}, {"b": 2, "a": 1}, "same"),
        ({"a": None}, {"a": None}, {}, "different"),
        ({"id": 1, "n": 1}, {"id": 2, "n": 1}, {"id": 3, "n": 1}, "same"),
        ({"id": 1, "n": 1}, {"id": 2, "n": 1}, {"id": 3, "n": 2}, "different"),
        ({"id": 1}, {"id": 2}, {}, "different"),
        ({"id": 1}, {"id": 2}, {"id": None}, "different"),
        ([{"at": 1}, {"at": 1}], [{"at": 2}, {"at": 1}], [{"at": 3}, {"at": 4}], "same"),
        ({"x1": 0}, {"x2": 0}, {"x3": 0}, "same"),
    ],
)
def test_one_call(first, second, candidate, outcome):
    assert judged((first, second, candidate))[0] == [outcome]


def test_one_flaky_call_hides_nothing_in_the_others_but_a_coin_is_noise_in_all():
    flaky, steady = ("a", "b", "c"), ("a", "a", "c")
    assert judged(flaky, *[steady] * 4)[0] == ["same", *["different"] * 4]
    outcomes, findings = judged(flaky, flaky, steady, steady)
    assert outcomes == ["same"] * 4 and "whole answer is noise" in findings.notes[0]


def test_a_difference_cannot_hide_behind_length():
    filler = {f"key{number}": "x" * 5000 for number in range(50)}
    old, new = (filler | {"last": "y" * 5000 + end} for end in ("old", "new"))
    (example,) = judged((old, old, new))[1].examples
    (field,) = example.fields
    assert example.is_cut and field.path == "output.last"
    assert field.running.text.endswith('yold"') and field.candidate.text.endswith('ynew"')


def test_only_pictures_that_are_harmless_become_pictures():
    drawing = base64.b64encode(b"<svg xmlns='http://www.w3.org/2000/svg'/>").decode()
    (example,) = judged((PIXEL, PIXEL, drawing), body=base64.b64decode(PIXEL), is_raw=True)[1].examples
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
        recording.extend(Sample(100, [RecordedCall(number, b"0123456789", False, True)]))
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
        assert not recorder.takes(bytes(9 * 2**20))
        for burst in (range(1500), [7]):
            for body in filter(recorder.takes, (b"%d" % number for number in burst)):
                recorder.add(body, False, True)
            await recorder.save()
            kept.append([call.body for call in recording.calls()])
        return kept

    assert asyncio.run(two_bursts()) == [[b"998", b"999"], [b"999", b"7"]]
