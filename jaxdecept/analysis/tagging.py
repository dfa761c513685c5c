"""English sentences, words and Penn Treebank tags from NLTK, with their places in the text."""

import functools
import io
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import nltk
from nltk.tokenize.util import align_tokens

from jaxdecept.errors import DataError
from jaxdecept.features.masking import Span
from jaxdecept.files import cache_dir

# The tags of words. The others are of punctuation.
TAGS = (
    *("CC", "CD", "DT", "EX", "FW", "IN", "JJ", "JJR", "JJS", "LS", "MD", "NN", "NNS", "NNP", "NNPS", "PDT"),
    *("POS", "PRP", "PRP$", "RB", "RBR", "RBS", "RP", "SYM", "TO", "UH", "VB", "VBD", "VBG", "VBN", "VBP"),
    *("VBZ", "WDT", "WP", "WP$", "WRB"),
)
# NLTK splits contractions only at straight apostrophes, and rewrites double quotes unless they are curly.
_QUOTE = "\u201d"
_MARKS = str.maketrans({"\u2018": "'", "\u2019": "'", "\u201c": _QUOTE, '"': _QUOTE})

Tool = TypeVar("Tool")


class Word(NamedTuple):
    span: Span
    tag: str


def sentences(text: str) -> list[Span]:
    return list(_splitter().span_tokenize(text))


def words(text: str) -> list[Word]:
    """Punctuation and emoji, which the tagger may take for nouns, are no words."""
    plain, found = text.translate(_MARKS).replace("''", f"{_QUOTE} "), []
    for start, end in sentences(text):
        tokens = nltk.NLTKWordTokenizer().tokenize(plain[start:end])
        tagged = _tagger().tag([token.replace(_QUOTE, "''") for token in tokens])
        for (first, last), (token, tag) in zip(align_tokens(tokens, plain[start:end]), tagged, strict=True):
            if tag in TAGS and any(map(str.isalnum, token)):
                found.append(Word((start + first, start + last), tag))
    return found


def check_data() -> None:
    """Fetch NLTK's data now, or refuse before any long work."""
    _splitter(), _tagger()


@functools.cache
def _splitter() -> nltk.PunktTokenizer:
    return _with_data("punkt_tab", nltk.PunktTokenizer)


@functools.cache
def _tagger() -> nltk.PerceptronTagger:
    return _with_data("averaged_perceptron_tagger_eng", nltk.PerceptronTagger)


def _with_data(package: str, load: Callable[[], Tool]) -> Tool:
    try:
        return load()
    except LookupError:
        folder, messages = str(cache_dir("nltk")), io.StringIO()
    if folder not in nltk.data.path:
        nltk.data.path.append(folder)
        return _with_data(package, load)
    if not nltk.download(package, folder, quiet=True, print_error_to=messages):
        reason = " ".join(messages.getvalue().replace("[nltk_data]", "").split())
        raise DataError(
            f"Could not download NLTK's {package} ({reason}). Fetch it another way, and set NLTK_DATA "
            "to the folder that holds it."
        )
    return load()
