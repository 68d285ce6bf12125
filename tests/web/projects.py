from pathlib import Path


def write_app(workspace, folder, app, requirements="", settings="", changed=("", "")):
    """A project whose main.py is apps/APP.py, with one text `changed` to another."""
    code = (Path(__file__).with_name("apps") / f"{app}.py").read_text()
    workspace.write(f"{folder}/main.py", code.replace(*changed))
    workspace.write(f"{folder}/requirements.txt", requirements)
    if settings:
        workspace.write(f"{folder}/pyproject.toml", settings)
    return f"{folder}/main.py"


def log_of(workspace, backend, *flags):
    return "\n".join(line["text"] for line in workspace.person("backend", "logs", backend, *flags))
