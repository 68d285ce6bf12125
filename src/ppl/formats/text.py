"""Plain text files, as editors and PowerShell save them."""

import codecs


def decode(content: bytes, errors: str = "replace") -> str:
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16" if is_utf16 else "utf-8-sig", errors)


def pasting_fault(content: bytes, line: int) -> str:
    """What pasting from a web page or a chat left near a line that does not parse, if anything."""
    near = "\n".join(decode(content).split("\n")[max(line - 2, 0) : line])
    if "```" in near:
        return "remove the ``` lines, which belong to Markdown"
    if "\xa0" in near:
        return "replace the no-break space on this line or the one before with a plain space"
    return ""
