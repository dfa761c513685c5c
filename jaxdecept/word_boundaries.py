"""Where words begin and end, in every script, spaced or not.

ICU finds the boundaries: by the rules of Unicode, and with its dictionaries for Chinese, Japanese, Thai,
Lao, Khmer and Burmese.
"""


def split_at_boundaries(text: str) -> list[str]:
    """The words of a text and what stands between them. Joined, they are as long as the text.

    A lone surrogate becomes a question mark.

    >>> split_at_boundaries("Not me, 昨天在家")
    ['Not', ' ', 'me', ',', ' ', '昨天', '在家']
    """
    from icu4py.breakers import WordBreaker

    return list(WordBreaker(without_surrogates(text), ""))


def split_words(text: str) -> list[str]:
    """The words and numbers of a text as they are written, without spaces, punctuation or emoji.

    >>> split_words("I didn't pay $20! 昨天在家")
    ['I', "didn't", 'pay', '20', '昨天', '在家']
    """
    parts = split_at_boundaries(text)
    return [part for part in parts if part != " " and (part.isalnum() or any(map(str.isalnum, part)))]


def without_surrogates(text: str) -> str:
    """The text with a question mark for each lone surrogate, which compiled libraries refuse."""
    if text.isascii():
        return text
    return text.encode(errors="replace").decode()
