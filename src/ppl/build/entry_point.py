"""Checks, from the syntax alone, that a component calls `run` with a function that fits its manifest."""

import ast
from collections.abc import Iterator

from ppl.build.sources import MAIN, Module
from ppl.errors import PplError
from ppl.formats.model import Manifest

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_RUN = ("ppl.worker.run", "pipelogic.worker.run")
# Checking one takes a walk of its module.
_MOST_CALLS = 10


def check_entry_point(modules: list[Module], manifest: Manifest) -> bool:
    """Gives whether the component keeps state. What cannot be told from the syntax is left to the worker."""
    calls = [(module, call) for module in modules for call in _run_calls(module, modules)]
    if not calls:
        raise PplError(
            "build_failed",
            f"{MAIN} never calls run.",
            detail="A component hands its function to run, which it imports from ppl.worker.",
            suggestion=f"End {MAIN} with: from ppl.worker import run; run(process)",
            fields={MAIN: "run(...) is never called"},
        )
    problems: dict[str, str] = {}
    for module, call in calls[:_MOST_CALLS]:
        if function := _function(module, call):
            found = _misfits(function, manifest, _has_state(call))
            problems |= {key: f"{module.path}:{function.lineno}: {problem}" for key, problem in found}
    if problems:
        raise PplError(
            "build_failed",
            "The function given to run does not fit component.yml.",
            detail="\n".join(problems.values()),
            suggestion="ppl docs get reference/component-yml",
            fields=problems,
        )
    return any(_has_state(call) for _, call in calls)


def _run_calls(module: Module, modules: list[Module]) -> Iterator[ast.Call]:
    spellings = set(_spellings(module))
    for other in modules:  # A module of the component's own may hand `run` on.
        name = other.path.removeprefix("src/").removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        if other is not module and name in module.imported_names:
            spellings |= set(_spellings(module, tuple(f"{name}.{each}" for each in _spellings(other))))
    for node in ast.walk(module.tree) if spellings else ():
        if isinstance(node, ast.Call) and _dotted(node.func) in spellings:
            yield node
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield from (ast.Call(each, [], []) for each in node.decorator_list if _dotted(each) in spellings)


def _spellings(module: Module, targets: tuple[str, ...] = _RUN) -> Iterator[str]:
    """How the module can write any of `targets`, given its imports."""
    for node in module.imports:
        for alias in node.names:
            if isinstance(node, ast.Import):
                local = alias.asname or alias.name.partition(".")[0]
                full = alias.name if alias.asname else local
            elif alias.name == "*":
                local, full = "", module.imported(node)[0]
            else:
                local, full = alias.asname or alias.name, f"{module.imported(node)[0]}.{alias.name}"
            for target in targets:
                if f"{target}.".startswith(f"{full}."):
                    yield (local + target.removeprefix(full)).lstrip(".")


def _dotted(node: ast.expr) -> str:
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id, *reversed(parts)]) if isinstance(node, ast.Name) else ""


def _has_state(call: ast.Call) -> bool:
    return len(call.args) > 1 or any(keyword.arg == "initial_state" for keyword in call.keywords)


def _function(module: Module, call: ast.Call) -> Function | None:
    """The function that the call passes, where nothing could have replaced or wrapped it."""
    if any(keyword.arg is None for keyword in call.keywords):
        return None
    match call.args:
        case [ast.Lambda() as function, *_]:
            return function
        case [ast.Name(name), *_]:
            match [node for node in ast.walk(module.tree) if _binds(node, name)]:
                case [
                    ast.FunctionDef(decorator_list=[]) | ast.AsyncFunctionDef(decorator_list=[]) as defined
                ]:
                    return defined
    return None


def _binds(node: ast.AST, name: str) -> bool:
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return node.name == name
        case ast.Name(ctx=ast.Store()):
            return node.id == name
        case ast.arg():
            return node.arg == name
        case ast.alias():
            return (node.asname or node.name) == name
    return False


def _misfits(function: Function, manifest: Manifest, has_state: bool) -> Iterator[tuple[str, str]]:
    inputs = len(manifest.input_types)
    if problem := _argument_problem(function.args, inputs, has_state):
        yield "worker.input_type" if inputs == 1 else "worker.input_types", problem
    body = list(_own_nodes(function))
    if any(isinstance(node, ast.Yield | ast.YieldFrom) for node in body):
        if not manifest.streaming:
            yield "worker.streaming", "the function yields, so worker.streaming must be true"
    elif manifest.streaming:
        returned = [node.value for node in body if isinstance(node, ast.Return)]
        results = [function.body] if isinstance(function, ast.Lambda) else returned
        if not any(_may_be_generator(result, function.args) for result in results):
            yield "worker.streaming", "worker.streaming is true, so the function must yield its values"


def _argument_problem(arguments: ast.arguments, inputs: int, has_state: bool) -> str:
    positional = [argument.arg for argument in arguments.posonlyargs + arguments.args]
    required = positional[: len(positional) - len(arguments.defaults)]
    named = dict(zip((each.arg for each in arguments.kwonlyargs), arguments.kw_defaults, strict=True))
    takes = f"the function takes ({', '.join(positional)})"
    given = inputs + (has_state and "state" not in [*positional, *named])
    if has_state:
        if "state" in positional[:inputs]:
            return f"{takes}, but state comes after the {inputs} input(s)"
        required = [name for name in required if name != "state"]
        named.pop("state", None)
    if len(required) > given or (len(positional) < given and not arguments.vararg):
        hint = "; for state, pass initial_state to run" if "state" in required else ""
        return f"{takes}, but is given {inputs} input(s){' and state' * has_state}{hint}"
    if unfilled := [name for name, default in named.items() if default is None]:
        return f"nothing fills the argument {unfilled[0]}; give it a default, or read it from config"
    return ""


def _may_be_generator(result: ast.expr | None, arguments: ast.arguments) -> bool:
    match result:
        # An input is plain data, and so is what its methods give.
        case ast.Name(name) | ast.Call(ast.Attribute(ast.Name(name))):
            return all(name != argument.arg for argument in arguments.args)
        case (
            None | ast.Constant() | ast.BinOp() | ast.JoinedStr() | ast.List() | ast.ListComp() | ast.Tuple()
        ):
            return False
    return True


def _own_nodes(function: Function) -> Iterator[ast.AST]:
    """The function's body, without those of the functions inside it."""
    pending = list(ast.iter_child_nodes(function))
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, Function):
            pending.extend(ast.iter_child_nodes(node))
