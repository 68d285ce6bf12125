"""Commands that teach: the manual, the types, schemas, and what an agent or a shell needs to use `ppl`."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, UnsetType

from ppl.access.profiles import AgentProfile, Capability
from ppl.api.fields import Json, flag, positional
from ppl.api.operation import Operation, getter, listing, reader
from ppl.api.requests import Change, Listing, Request
from ppl.api.results import Content, Page, Result


class PageEntry(Result, kw_only=True):
    path: str
    title: str


class FoundPage(PageEntry, kw_only=True):
    # Where it was found by its text: the passage that fits best.
    excerpt: str | UnsetType = UNSET


class ManualPage(PageEntry, kw_only=True):
    content: str


class SearchDocs(Request, kw_only=True):
    text: Annotated[str, positional("Text in a page's path or title, or else words on the page.")]
    more: Annotated[
        list[str], positional("The rest of the text, which needs no quotes.", metavar="WORD")
    ] = []

    @property
    def whole(self) -> str:
        return " ".join([self.text, *self.more])


class GetPage(Request, kw_only=True):
    path: Annotated[str, positional("The page's path, as docs tree shows it.", names="docs")]


class TypeRow(Result, kw_only=True):
    id: str
    name: str
    kind: Literal["atomic", "named"]
    structure: str


class TypeEntry(TypeRow, kw_only=True):
    parameters: list[str]
    description: str
    example: Json


class GetType(Request, kw_only=True):
    type: Annotated[str, positional("The type's name.", names="type")]


class GetSchema(Request, kw_only=True):
    noun: Annotated[str, positional("A noun, a command, or a file such as component.yml.")] = ""
    verb: Annotated[str, positional("One of its verbs.")] = ""


class Install(Change, kw_only=True):
    dir: Annotated[str, flag("The skills folder.")] = ".claude/skills"


class Installed(Result, kw_only=True):
    path: str


class Mcp(Request, kw_only=True):
    profile: Annotated[AgentProfile | None, flag("Default: the current agent profile, or general.")] = None
    all_tools: Annotated[bool, flag("List a tool for every command, and not only the everyday ones.")] = False


class Completion(Request, kw_only=True):
    shell: Annotated[Literal["bash", "zsh", "fish"], positional("The shell.")]


class Demo(Request, kw_only=True):
    keep: Annotated[bool, flag("Keep the throwaway home and the pictures.")] = False


class DemoRun(Result, kw_only=True):
    commands: int
    path: str | UnsetType = UNSET
    transcript: list[str] | UnsetType = UNSET


_PUBLIC: dict[str, Any] = {"capability": Capability.PUBLIC}
_LOCAL: dict[str, Any] = _PUBLIC | {"served": False}

# A login to a shared server reads that server's manual.
DOCS_TREE = reader("docs tree", Request, list[PageEntry], "List the manual's pages.", **_PUBLIC)
DOCS_SEARCH = reader("docs search", SearchDocs, list[FoundPage], "Find a page.", "publish", **_PUBLIC)
DOCS_GET = reader("docs get", GetPage, ManualPage, "Read a page.", "flows/quickstart", **_PUBLIC)
LIST_TYPES = listing("type", Listing, Page[TypeRow], "List the atomic and named types.")
GET_TYPE = getter("type", GetType, TypeEntry, "Show a type's structure and an example.", "BoundingBox")
SCHEMA = reader(
    "schema",
    GetSchema,
    dict[str, Json],
    "Give arguments and output as JSON Schema.",
    "backend call",
    **_LOCAL,
)
SKILL = reader(
    "skill", Request, Content, "Give a short guide for an agent in this profile, and the status.", **_LOCAL
)
INSTALL_SKILL = Operation(
    "skill install",
    Install,
    Installed,
    "Save that guide alone as ppl/SKILL.md.",
    outcome="Wrote {path}.",
    **_LOCAL,
)
MCP = reader(
    "mcp",
    Mcp,
    Result,
    "Serve these commands as MCP tools on stdio.",
    "--profile general",
    tool=False,
    **_LOCAL,
)
COMPLETION = reader(
    "completion", Completion, Content, "Give a shell completion script.", "bash", tool=False, **_LOCAL
)
DEMO = Operation(
    "demo",
    Demo,
    DemoRun,
    "Run the whole story in a throwaway home.",
    outcome="That was {commands} real commands.",
    then="ppl login",
    tool=False,
    **_LOCAL,
)
