"""A shop's assistant in two stages: find the note that bears on the question, then answer from it."""

import re
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from llama import Llama


@dataclass
class Message:
    role: str
    content: str


@dataclass
class Chat:
    messages: list[Message]
    temperature: float = 0
    max_tokens: int = 100


class Retrieve:
    """Finds the note that best fits the last message."""

    def __init__(self) -> None:
        notes = Path(__file__).with_name("notes.md").read_text("utf-8").strip().split("\n\n")
        self.index = sqlite3.connect(":memory:")
        self.index.execute("create virtual table notes using fts5(text, tokenize=porter)")
        self.index.executemany("insert into notes values (?)", zip(notes))

    def __call__(self, chat: Chat) -> Chat:
        words = [word for last in chat.messages[-1:] for word in re.findall(r"\w+", last.content)[:100]]
        query = " OR ".join(f'"{word}"' for word in words) or '""'
        best = self.index.execute("select text from notes(?) order by rank limit 1", [query]).fetchone()
        facts = best[0] if best else "You have no note on this, so say that you do not know."
        system = Message(
            "system", f"You work at a bike shop. Answer in one sentence, from this note: {facts}"
        )
        return replace(chat, messages=[system, *chat.messages])


class Answer:
    """Continues the chat with a small language model."""

    def __init__(self, model: str = "HuggingFaceTB/SmolLM2-135M-Instruct") -> None:
        self.model = Llama(model)

    def __call__(self, chat: Chat) -> Iterator[str]:
        turns = [f"<|im_start|>{each.role}\n{each.content}<|im_end|>\n" for each in chat.messages]
        prompt = "".join(turns) + "<|im_start|>assistant\n"
        yield from self.model.generate(prompt, chat.max_tokens, chat.temperature)
