"""Every page under flows/ runs as written. They share a workspace, as they do for a reader."""

import re

import pytest

from flows.reader import follow
from ppl.docs import registry

QUICKSTART = "flows/quickstart"
JOBS = [
    entry.path for entry in registry.tree() if entry.path.startswith("flows/") and entry.path != QUICKSTART
]


def test_the_quickstart_starts_from_nothing(fresh):
    follow(registry.get(QUICKSTART).content, fresh, fresh.folder)


def test_the_quickstart_leads_to_every_job():
    assert set(re.findall(r"flows/[\w-]+", registry.get(QUICKSTART).content)) == set(JOBS)


@pytest.mark.parametrize("path", JOBS)
@pytest.mark.slow
def test_a_job(path, workspace, tmp_path):
    follow(registry.get(path).content, workspace, tmp_path)


@pytest.mark.parametrize(
    ("commands", "shown", "complaint"),
    [
        ("echo 12", "2", "another answer"),
        ("echo 2; echo 3", "2", "another answer"),
        ("false\necho 2", "2", "A command failed"),
        ("x=$(false | cat)\necho 2", "2", "A command failed"),
        ("echo ✗ no", "✗ …", "should fail"),
        ("echo 2; exit", "2", "ended early"),
        ("echo 2\n```\n```bash\nfalse", "2", "Nothing checks"),
    ],
)
def test_a_wrong_page_is_noticed(commands, shown, complaint, fresh):
    with pytest.raises(AssertionError, match=complaint):
        follow(f"```sh\n{commands}\n```\n\n```text\n{shown}\n```\n", fresh, fresh.folder)
