"""Text as `--query` reads it."""

import unicodedata

_SEPARATORS = str.maketrans("-_\0", "   ")


def normalised(text: str) -> str:
    folded = unicodedata.normalize("NFKC", text).casefold()
    return unicodedata.normalize("NFKC", folded).translate(_SEPARATORS)


def words_in(text: str) -> str:
    """Only letters and digits, which pg_trgm takes for parts of a word in every UTF-8 locale."""
    return " ".join("".join(each if each.isalpha() or each.isdecimal() else " " for each in text).split())


def trigrams(words: str) -> set[str]:
    """As pg_trgm defines them: each word has two spaces before it and one after."""
    padded = [f"  {word} " for word in words.split()]
    return {word[start : start + 3] for word in padded for start in range(len(word) - 2)}
