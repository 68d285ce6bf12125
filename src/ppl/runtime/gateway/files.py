"""Bodies and replies that are files: which types take them, and what they are called."""

import mimetypes
import unicodedata
from urllib.parse import quote

import msgspec

from ppl.typelang.catalogue import image_media_type, unwrapped, without_maybe
from ppl.typelang.scalars import File
from ppl.typelang.shapes import is_binary
from ppl.typelang.types import STRING, List, Type, members_of
from ppl.typelang.values import data_url

OCTETS = "application/octet-stream"


def is_text(type_: Type) -> bool:
    return unwrapped(type_) == STRING


def row_type(type_: Type) -> Type | None:
    """The type of each row if a CSV file is read as `type_`, or None if that is not a list of rows.

    In a list of texts or of files, an uploaded file is one item, so those give None too.
    """
    for member in members_of(without_maybe(type_)):
        if isinstance(member, List) and not (member.item == STRING or is_binary(member.item)):
            return member.item
    return None


def storable(body: bytes, is_json: bool) -> tuple[bytes, bool]:
    """Jobs and recordings have no place for a file's name, so such a file is stored as a data URL in JSON."""
    if isinstance(body, File):
        return msgspec.json.encode(data_url(body, body.name)), True
    return body, is_json


def media_type_of(content: bytes) -> str:
    media_type, compression = mimetypes.guess_type(f"/{content.name}" if isinstance(content, File) else "")
    return image_media_type(content) or (None if compression else media_type) or OCTETS


def disposition(name: str) -> bytes:
    """RFC 6266. As an attachment, a returned page is never shown under the gateway's origin."""
    escaped = quote(name, safe="")
    unaccented = (each for each in unicodedata.normalize("NFD", name) if not unicodedata.combining(each))
    plain = "".join(each if " " <= each <= "~" and each not in '"\\%' else "_" for each in unaccented)
    return (f'attachment; filename="{plain}"' + f"; filename*=UTF-8''{escaped}" * (plain != name)).encode()
