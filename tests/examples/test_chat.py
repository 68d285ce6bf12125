"""The chat example, with the real model."""

import subprocess
import sys

import pytest
from openai import OpenAI

pytestmark = pytest.mark.downloads


def test_it_streams_an_answer_from_its_notes_to_the_openai_client(workspace, examples, follow_readme):
    follow_readme("chat")
    url = workspace.person("backend forward shop_assistant")["url"]
    question = "What is your address?"
    asking = [sys.executable, examples / "chat" / "ask.py", url, question]
    answer = subprocess.check_output(asking, text=True)
    assert "41 Anchor Street" in answer
    with OpenAI(base_url=f"{url}/v1", api_key="unused") as client:
        messages = [{"role": "user", "content": question}]
        stream = client.chat.completions.create(model="any", messages=messages, max_tokens=3, stream=True)
        *pieces, last = [chunk.choices[0].delta.content for chunk in stream]
    assert (len(pieces), last) == (3, None) and answer.startswith("".join(pieces))
