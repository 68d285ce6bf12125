"""Plain text files, as editors and PowerShell save them."""

import codecs


def decode(content: bytes, errors: str = "replace") -> str:
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16" if is_utf16 else "utf-8-sig", errors)


def encoding_fault(code: bytes) -> str:
    """Why Python cannot read a source file in the encoding that it was saved in, if that is so."""
    if code.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "it is saved as UTF-32, which Python cannot read; save it as UTF-8"
    if code.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or (b"\0" in code[:2] and len(code) > 2):
        return "it is saved as UTF-16, which Python cannot read; save it as UTF-8"
    return ""


def pasting_fault(content: bytes, line: int) -> str:
    """What pasting from a web page or a chat left near a line that does not parse, if anything."""
    near = "\n".join(decode(content).split("\n")[max(line - 2, 0) : line])
    if "```" in near:
        return "remove the ``` lines, which belong to Markdown"
    if "\xa0" in near:
        return "replace the no-break space on this line or the one before with a plain space"
    return ""
