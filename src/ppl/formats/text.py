"""Plain text files, as editors and PowerShell save them."""

import codecs


def decode(content: bytes, errors: str = "replace") -> str:
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16" if is_utf16 else "utf-8-sig", errors)
