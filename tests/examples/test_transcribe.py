"""Speech to text, with the real model and ffmpeg from conda-forge."""

import pytest

pytestmark = pytest.mark.downloads


def test_an_uploaded_mp3_is_transcribed(workspace, examples, follow_readme):
    follow_readme("transcribe")
    answer = workspace.person("backend", "call", "transcriber", "--file", examples / "transcribe/speech.mp3")
    assert answer["output"]["text"].endswith("a walk in the park.")
    error = workspace.person.fails("backend", "call", "transcriber", "--file", examples / "transcribe/app.py")
    assert "ffmpeg found no audio" in error["error"] + error["detail"]
