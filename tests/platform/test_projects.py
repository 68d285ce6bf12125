"""What of a project is stored, and which projects count as the same one."""

import shutil
import subprocess

import pytest

from harness import post
from ppl.cli.projects import _creation_time

pytestmark = [pytest.mark.in_process, pytest.mark.slow]


@pytest.fixture(scope="module")
def agent(workspace):
    return workspace.agent()


class Folders:
    """Projects under one folder, each with a function of that folder's name that returns a fixed text."""

    def __init__(self, workspace, agent, name):
        self.workspace, self.agent, self.name, self.root = workspace, agent, name, workspace.folder / name

    def write(self, folder, answer, file="app.py"):
        code = f"def {self.name}(text: str) -> str: return {answer!r}"
        self.workspace.write(f"{self.name}/{folder}/{file}", code)
        return f"{self.name}/{folder}/{file}:{self.name}"

    def publish(self, folder, answer, *flags, file="app.py"):
        return self.agent("component", "publish", self.write(folder, answer, file), *flags)["number"]

    def refusal(self, folder, answer, file="app.py"):
        return self.agent.fails("component", "publish", self.write(folder, answer, file))["code"]

    def git(self, folder, *commands):
        git = ["git", "-C", self.root / folder, "-c", "user.name=a", "-c", "user.email=a@example.invalid"]
        for words in commands or ("init -q", "add .", "commit -qm first"):
            subprocess.run([*git, *words.split()], check=True)


@pytest.fixture
def folders(workspace, agent, request):
    return Folders(workspace, agent, request.node.name[5:45].strip("_"))


def test_credentials_are_named_and_cannot_be_pulled(workspace, agent, folders):
    entry = folders.write("api", "a")
    for name in ("credentials.json", "id_rsa", "key.pem", "prod.env", "secrets.toml", "secrets.py"):
        (folders.root / "api" / name).write_text("")
    (folders.root / "api/.pplignore").write_text("!key.pem")
    [warning] = agent("component", "publish", entry)["warnings"]
    assert warning.startswith("Left out as credentials: credentials.json, id_rsa, prod.env, secrets.toml.")
    agent("component", "pull", folders.name, "copy")
    assert [each.name for each in sorted((workspace.folder / "copy").glob("[!.]*"))] == [
        "app.py",
        "key.pem",
        "secrets.py",
    ]
    assert "id_rsa" in workspace.person.run("component", "test", entry).stderr
    assert "id_rsa" in agent(f"file upload {folders.name}/api --type binary --readme r")["warnings"][0]


def test_a_namesake_is_renamed_or_replaces(workspace, agent, folders):
    billing, spam = folders.write("billing/api", "billing"), folders.write("spam/api", "spam")
    url = agent("deploy", billing)["url"]
    error = agent.fails("deploy", spam)
    assert error["code"] == "conflict" and "--replace" in error["detail"] and "[tool.ppl." in error["detail"]
    assert "in a folder named billing/api." in error["detail"]
    assert agent.fails("component", "publish", spam)["code"] == "conflict"
    assert workspace.person.fails("component", "promote", spam, "--yes")["code"] == "conflict"
    graph = f"name: wired\nedges: input -> a -> output\nvertices: {{a: {spam}}}"
    workspace.write("wired.yml", graph)
    assert agent.fails("backend apply wired.yml")["code"] == "conflict"

    renamed = agent(error["suggestion"])
    assert list(renamed["published"]) == [f"{folders.name}_2"]
    assert agent(error["suggestion"])["changed"] is False
    assert (post(url, ""), post(renamed["url"], "")) == ((200, "billing"), (200, "spam"))
    assert len(agent("component", "versions", folders.name)) == 1

    agent("deploy", spam, "--replace")
    assert post(url, "") == (200, "spam")
    # Billing's version still exists, and going back to it is a replacement too.
    assert agent.fails("deploy", billing)["code"] == "conflict"
    agent("deploy", billing, "--replace")
    assert (post(url, ""), folders.refusal("spam/api", "more")) == ((200, "billing"), "conflict")


def test_replacing_a_renamed_namesake_leaves_the_other_alone(agent, folders):
    agent("deploy", folders.write("billing/api", "billing"))
    name = f"{folders.name}_spam"
    url = agent("deploy", folders.write("spam/api", "spam"), "--name", name)["url"]
    replaced = agent("deploy", folders.write("ham/api", "ham"), "--name", name, "--replace")
    assert (list(replaced["published"]), post(url, "")) == ([name], (200, "ham"))
    assert len(agent("component", "versions", folders.name)) == 1


def test_a_backend_of_another_function_is_kept(workspace, agent, folders):
    workspace.write("elsewhere/app.py", "def other(text: str) -> str: return text")
    agent("deploy", "elsewhere/app.py:other", "--name", folders.name)
    error = agent.fails("deploy", folders.write("api", "a"))
    assert (error["code"], error["error"][:11]) == ("conflict", "The backend")


def test_a_moved_folder_is_the_same(folders):
    folders.publish("old", "a")
    if not _creation_time(folders.root):
        pytest.skip("This file system keeps no creation times.")
    (folders.root / "old").rename(folders.root / "new")
    assert folders.publish("new", "b") == 2
    # The next folder may well get the same inode.
    shutil.rmtree(folders.root / "new")
    assert folders.refusal("next", "c") == "conflict"


def test_a_plain_copy_is_another_once_it_differs(folders):
    assert (folders.publish("first", "a"), folders.publish("second", "a")) == (1, 1)
    assert folders.refusal("second", "b") == "conflict"


def test_a_clone_is_the_same_and_a_sibling_is_not(folders):
    folders.write("repo/spam/api", "spam")
    folders.write("repo/billing/api", "a")
    folders.git("repo")
    folders.publish("repo/billing/api", "a")
    folders.git(".", "clone -q repo clone")
    folders.git("clone", "remote remove origin")
    assert folders.publish("clone/billing/api", "b") == 2
    assert folders.refusal("repo/spam/api", "spam") == folders.refusal("clone/spam/api", "spam") == "conflict"


def test_remotes_tell_repositories_apart(folders):
    folders.write("repo", "a")
    folders.git("repo")
    folders.git("repo", "remote add origin https://robot:token@git.example.invalid/team/billing.git")
    folders.publish("repo", "a")
    # As in a shallow clone, the first commit differs.
    folders.write("shallow", "b")
    folders.git("shallow")
    folders.git("shallow", "remote add origin git@git.example.invalid:team/billing")
    assert folders.publish("shallow", "b") == 2
    folders.git(".", "clone -q repo fork")
    folders.git("fork", "remote set-url origin https://git.example.invalid/team/spam.git")
    assert folders.refusal("fork", "c") == "conflict"


def test_two_files_of_a_project_differ_unless_it_moved(workspace, agent, folders):
    workspace.write(f"{folders.name}/requirements.txt", "")
    folders.publish("billing", "a")
    assert folders.refusal("spam", "b") == "conflict"
    (folders.root / "billing/app.py").write_text(f"from spam.app import {folders.name}")
    assert folders.publish("spam", "b") == 2
    # From there, the project is that folder alone.
    assert agent(f"component publish app.py:{folders.name}", cwd=folders.root / "spam")["number"] == 3


def test_pulled_copies_are_the_same(agent, folders):
    agent("deploy", folders.write("api", "a"))
    agent("component", "pull", folders.name, f"{folders.name}/pulled")
    agent("backend", "pull", folders.name, f"{folders.name}/graph")
    assert folders.publish("pulled", "b") == 2
    assert folders.publish(f"graph/{folders.name}", "c") == 3
    assert folders.publish("api", "d") == 4


def test_without_marks_the_folders_name_decides_once(agent, folders, monkeypatch):
    with monkeypatch.context() as as_the_last_release:
        as_the_last_release.setattr("ppl.cli.projects.marks_of", lambda *_: [])
        agent("deploy", folders.write("billing/api", "a"))
    assert folders.refusal("spam/web", "b") == "conflict"
    agent("component", "pull", folders.name, f"{folders.name}/pulled")
    assert agent("deploy", folders.write("billing/api", "a"))["changed"] is False
    assert folders.refusal("spam/api", "b") == "conflict"
    assert (folders.publish("pulled", "c"), folders.publish("billing/api", "d")) == (2, 3)
