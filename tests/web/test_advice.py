"""What a project that was written for another server is told on its first deploy."""

import pytest

from web.projects import write_app

pytestmark = pytest.mark.slow

HERE = "import pathlib, sqlite3\nHERE = pathlib.Path(__file__).parent\n"


@pytest.mark.parametrize(
    ("name", "write", "path"),
    [
        ("folder", "(HERE / 'data').mkdir(exist_ok=True)", "data"),
        ("tables", "sqlite3.connect(HERE / 'app.db').execute('CREATE TABLE notes (text)')", "app.db"),
    ],
)
def test_a_write_to_the_project_points_to_a_volume(workspace, name, write, path):
    file = write_app(workspace, name, "bare", changed=("import os\n", f"import os\n{HERE}{write}\n"))
    deploy = f"deploy {file}:app --name {name}"
    assert "--volume NAME:PATH" in workspace.agent().fails(deploy)["detail"]
    assert workspace.agent()(f"{deploy} --volume {name}:{path}")["status"] == "running"


def test_an_undeclared_variable_is_told_its_declaration(workspace):
    agent = workspace.agent()
    deploy = f"deploy '{write_app(workspace, 'unset', 'bare')}:create_app()' --name unset"
    assert agent.fails(f"{deploy} --param colour=red")["detail"] == ""
    assert "secret = true" in agent.fails(f"{deploy} --secret API_KEY=key")["detail"]
    _, settings = agent.fails(f"{deploy} --param COLOUR=red")["detail"].split("\n", 1)
    workspace.write("unset/pyproject.toml", settings)
    assert agent(f"{deploy} --param COLOUR=red")["status"] == "running"
