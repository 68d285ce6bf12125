"""Files and folders, stored once by their content."""

from collections.abc import Callable
from difflib import get_close_matches

from ppl import archive, limits
from ppl.api import file as api
from ppl.api.results import Download, Page, Trashed
from ppl.errors import PplError
from ppl.formats.model import FILE_TYPES
from ppl.services.common import lookup
from ppl.services.common.deletion import move_to_trash, serves_deletes
from ppl.services.common.lookup import page
from ppl.services.context import Context, serves, serves_slowly
from ppl.services.records import names, uses
from ppl.services.records.views import extended, first_line, view
from ppl.store.assets import File
from ppl.suggestions import WithFlag


@serves_slowly(api.UPLOAD)
def upload(ctx: Context, request: api.Upload) -> Callable[[], api.StoredFile]:
    if request.type not in FILE_TYPES:
        nearest = get_close_matches(request.type.lower(), FILE_TYPES, n=1) or ["binary"]
        raise PplError(
            "invalid",
            f"{request.type!r} is not a file type.",
            suggestion=WithFlag("--type", nearest[0]),
            fields={"type": f"one of {', '.join(FILE_TYPES)}"},
        )
    limits.MANIFEST.check(len(request.readme), "The readme")
    content = ctx.upload(request.upload)
    if request.is_folder:
        archive.check(content.path, limits.FILE)

    def store() -> api.StoredFile:
        team_id = lookup.working_team(ctx)
        if namesake := lookup.named_in_team(ctx, File, request.name, team_id):
            raise _name_taken(namesake, content.digest)
        file = File(
            name=request.name,
            team_id=team_id,
            description=request.readme,
            filename=request.filename or request.name,
            type=request.type,
            digest=content.digest,
            bytes=content.path.stat().st_size,
            is_folder=request.is_folder,
        )
        lookup.add(ctx, file)
        ctx.keep(content)
        return _stored(file)

    return store


@serves(api.DOWNLOAD)
def download(ctx: Context, request: api.Get) -> Download:
    file = lookup.find(ctx, File, request.file)
    return view(Download, file, name=file.filename)


@serves(api.LIST)
def list_files(ctx: Context, request: api.ListFiles) -> Page[api.FileRow]:
    return page(ctx, request, File, _row)


@serves(api.GET)
def get(ctx: Context, request: api.Get) -> api.File:
    file = lookup.find(ctx, File, request.file)
    used_by = uses.described_dependants(ctx.db, ctx.caller, file.id)
    return extended(_stored(file), api.File, used_by=used_by, read_me=file.description)


@serves(api.UPDATE)
def update(ctx: Context, request: api.Update) -> api.StoredFile:
    file = lookup.owned(ctx, File, request.file)
    ctx.authorize(*uses.effects_of_renaming(ctx.db, file, request.name, request.display_name))
    limits.MANIFEST.check(len(request.readme or ""), "The readme")
    names.update(ctx.db, file, request.name, request.display_name, request.readme)
    return _stored(file)


@serves_deletes(api.DELETE)
def delete(ctx: Context, request: api.Delete) -> Trashed:
    file = lookup.owned(ctx, File, request.file)
    return move_to_trash(ctx, file, ask_with=_row(file))


def _name_taken(namesake: File, digest: str) -> PplError:
    taken, fields = f"There is already a file named {namesake.name}", {"name": "taken"}
    if namesake.digest == digest:
        return PplError(
            "conflict",
            f"{taken}, with this content.",
            suggestion=f"ppl file get {namesake.id}",
            fields=fields,
        )
    return PplError(
        "conflict",
        f"{taken}, with other content.",
        detail="A file's content never changes. Store this one under a new name, and bind that.",
        suggestion=WithFlag("--name", f"{namesake.name}-{digest[:8]}"),
        fields=fields,
    )


def _row(file: File) -> api.FileRow:
    return view(api.FileRow, file, status="ready", description=first_line(file.description))


def _stored(file: File) -> api.StoredFile:
    return extended(_row(file), api.StoredFile, digest=file.digest, is_folder=file.is_folder)
