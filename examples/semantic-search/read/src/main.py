import re
from pathlib import Path

from ppl.worker import config, run

document = Path(config.document).read_text("utf-8-sig")
sections = [section.partition("\n") for section in re.split(r"^## ", document, flags=re.MULTILINE)[1:]]
passages = [{"title": title.strip(), "text": " ".join(text.split())} for title, _, text in sections]
if not passages:
    raise ValueError("The document has no line that starts with '## '.")


def read(question):
    return [question, *(f"{passage['title']}. {passage['text']}" for passage in passages)], passages


run(read)
