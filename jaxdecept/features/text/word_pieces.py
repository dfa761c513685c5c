"""Texts as the word pieces of a pretrained encoder, in windows that fit it."""

import dataclasses
import importlib.util
import itertools
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from tokenizers import Regex, Tokenizer, models, pre_tokenizers

from jaxdecept.errors import ConfigError, DataError, RunError
from jaxdecept.features.masking import Span, Variant, touched
from jaxdecept.files import write_text
from jaxdecept.nn.pretrained.hub import find_file, read_json
from jaxdecept.word_boundaries import without_surrogates

# Closing punctuation, with any quotes or brackets after it, before white space. Titles end no sentence.
_SENTENCE_END = re.compile(
    r"""(?<!\bMr)(?<!\bMrs)(?<!\bMs)(?<!\bDr)(?<!\bSt)(?<![.!?\u2026])[.!?\u2026]+["')\]\u2019\u201d]*(?=\s+\S)"""
)
_NOWHERE = 0, 0  # the span of a separator
_SENTENCEPIECE = "sentencepiece.bpe.model"  # XLM-R's and CamemBERT's vocabulary


@dataclasses.dataclass(frozen=True)
class Encoded:
    """For each text its int32 windows, and the number of texts that were cut short."""

    windows: list[list[np.ndarray]]
    truncated: int


class WordPieces:
    """An encoder's tokenizer. A special token that is spelled out in a text stays text."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = True  # not kept in the tokenizer's file
        self._tokenizer = tokenizer
        frame = tokenizer.encode("").ids
        if len(frame) != 2:
            raise ConfigError(
                "This tokenizer does not put one special token on each side of a text, as BERT's and "
                "RoBERTa's do."
            )
        self.start_id, self.separator_id = frame

    @classmethod
    def from_pretrained(cls, name_or_folder: str | Path) -> Self:
        """The tokenizer of a Hub model or a folder.

        A tokenizer.json is used as it is. Without one, transformers builds the tokenizer from the
        vocabulary. Raises DataError where that fails, or where the tokenizer exists only as Python code.
        """
        mend = "Save the model's tokenizer beside its weights."
        path = find_file(
            name_or_folder, "tokenizer.json", "vocab.txt", "vocab.json", _SENTENCEPIECE, mend=mend
        )
        if path.name == _SENTENCEPIECE and not importlib.util.find_spec("sentencepiece"):
            raise DataError(
                f"'{name_or_folder}' has its tokenizer only as {path.name}. Run `pip install sentencepiece "
                "protobuf`, or put the model's tokenizer.json beside its weights."
            )
        try:
            if path.name == "tokenizer.json":
                tokenizer = Tokenizer.from_file(str(path))
            else:
                tokenizer = _built_by_transformers(name_or_folder, path)
            _keep_special_spellings_apart(tokenizer)
            return cls(tokenizer)
        except Exception as error:  # tokenizers raises plain Exception
            raise DataError(f"The tokenizer of '{name_or_folder}' could not be loaded: {error}") from error

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read the file that `save` wrote, with no network and without transformers."""
        try:
            return cls(Tokenizer.from_file(str(path)))
        except Exception as error:  # tokenizers raises plain Exception
            raise RunError(f"The tokenizer file {path} could not be read: {error}") from error

    def save(self, path: str | Path) -> None:
        """Write one file in the format of tokenizer.json."""
        write_text(Path(path), self._tokenizer.to_str())

    @property
    def vocab_size(self) -> int:
        return self._tokenizer.get_vocab_size()

    @property
    def special_ids(self) -> list[int]:
        return [id_ for id_, token in self._tokenizer.get_added_tokens_decoder().items() if token.special]

    @property
    def mask_id(self) -> int:
        for spelling in "[MASK]", "<mask>":
            if (found := self._tokenizer.token_to_id(spelling)) is not None:
                return found
        raise ConfigError("This encoder's tokenizer has neither [MASK] nor <mask>, so nothing can be masked.")

    def encode(
        self,
        texts: Sequence[str],
        *,
        max_length: int,
        truncate: bool = False,
        separate_sentences: bool = False,
        variants: Sequence[Variant] | None = None,
    ) -> Encoded:
        """Cut each text into near-equal windows of at most `max_length` ids, special tokens included.

        With `truncate`, a text keeps one full window and loses the rest. With `separate_sentences`, the
        separator token follows every sentence. Given `variants`, it encodes those in place of the texts,
        with the mask token for each piece that a span touches.
        """
        room = max_length - 2
        if room < 1:
            raise ConfigError(f"max_length = {max_length} leaves no room beside the two special tokens.")
        tables = self._pieces(texts, separate_sentences, located=variants is not None)
        pieces = [table[:, 0] for table in tables]
        if variants is not None:
            mask = self.mask_id
            pieces = [
                np.where(touched(tables[row][:, 1:], spans), mask, pieces[row]) for row, spans in variants
            ]
        truncated = sum(len(ids) > room for ids in pieces) if truncate else 0
        return Encoded([self._windows(ids[:room] if truncate else ids, room) for ids in pieces], truncated)

    def decode(self, ids: Sequence[int]) -> str:
        return self._tokenizer.decode(list(ids)).strip()

    def _pieces(self, texts: Sequence[str], separate_sentences: bool, *, located: bool) -> list[np.ndarray]:
        """Each text's ids [N, 1]; or if `located`, which is slower, [N, 3] with each piece's span."""
        texts = [without_surrogates(text) for text in texts]
        parts = [_sentences(text) if separate_sentences else [text] for text in texts]
        encode = self._tokenizer.encode_batch if located else self._tokenizer.encode_batch_fast
        encodings = iter(encode(list(itertools.chain.from_iterable(parts)), add_special_tokens=False))
        pieces = []
        for sentences in parts:
            ids: list[int] = []
            spans: list[Span] = []
            start = 0
            for sentence, encoding in zip(sentences, encodings, strict=False):
                ids += [*encoding.ids, self.separator_id]
                if located:
                    own = (_without_leading_space(sentence, span) for span in encoding.offsets)
                    spans += [*((start + a, start + b) for a, b in own), _NOWHERE]
                    start += len(sentence)
            table = np.column_stack([ids, spans] if located else [ids]).astype(np.int32)
            pieces.append(table[:-1])  # the window's own separator closes the last sentence
        return pieces

    def _windows(self, ids: np.ndarray, room: int) -> list[np.ndarray]:
        windows = []
        for part in np.array_split(ids, max(1, math.ceil(len(ids) / room))):
            # A sentence's separator at the edge of a window would stand beside the window's own tokens.
            words = np.flatnonzero(part != self.separator_id)
            inner = part[words[0] : words[-1] + 1] if len(words) else part[:0]
            windows.append(np.concatenate([[self.start_id], inner, [self.separator_id]], dtype=np.int32))
        return windows


def _without_leading_space(text: str, span: Span) -> Span:
    """ModernBERT's pieces include the space before them, which must not get them masked."""
    start, end = span
    return (start + 1, end) if end - start > 1 and text[start] == " " else span


def _keep_special_spellings_apart(tokenizer: Tokenizer) -> None:
    """SentencePiece has `<s>` and the like among its ordinary pieces, so a text is split inside each."""
    spellings = [token.content for token in tokenizer.get_added_tokens_decoder().values() if token.special]
    if not (spellings and isinstance(tokenizer.model, models.Unigram)):
        return
    openings = "|".join(f"{re.escape(word[0])}(?={re.escape(word[1:])})" for word in spellings)
    split = pre_tokenizers.Split(Regex(openings), "merged_with_previous")
    earlier = tokenizer.pre_tokenizer
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([earlier, split]) if earlier else split


def _built_by_transformers(name_or_folder: str | Path, vocabulary: Path) -> Tokenizer:
    """AutoTokenizer's tokenizer, or BERT's for a vocab.txt whose checkpoint names no other."""
    import transformers

    settings = _optional_json(name_or_folder, "tokenizer_config.json")
    config = _optional_json(name_or_folder, "config.json")
    is_named = settings.get("tokenizer_class") or config.get("tokenizer_class")
    is_berts = vocabulary.name == "vocab.txt" and not is_named and config.get("model_type", "bert") == "bert"
    options: dict[str, Any] = {"trust_remote_code": False}
    if vocabulary.name == "vocab.txt" and not settings and b"A" in vocabulary.read_bytes().splitlines():
        options["do_lower_case"] = False  # transformers would lower the case, though there are capitals
    kind = transformers.BertTokenizer if is_berts else transformers.AutoTokenizer
    loaded = kind.from_pretrained(str(Path(name_or_folder).expanduser()), **options)

    mend = "Put a tokenizer.json for this model beside its weights, or choose an encoder that has one."
    name = type(loaded).__name__
    if not hasattr(loaded, "backend_tokenizer"):
        raise DataError(f"{name} exists only as Python code, which a run cannot store. {mend}")
    # Without the files that it needs, transformers builds a tokenizer that knows no word, and is silent.
    if set(loaded.get_vocab()) <= set(loaded.get_added_vocab()):
        raise DataError(f"{name} finds no words in {vocabulary.name}. {mend}")
    return loaded.backend_tokenizer


def _optional_json(name_or_folder: str | Path, filename: str) -> dict[str, Any]:
    try:
        path = find_file(name_or_folder, filename, mend="")
    except DataError:
        return {}
    return read_json(path)


def _sentences(text: str) -> list[str]:
    """White space stays with the sentence after it, where byte-level vocabularies expect it."""
    edges = [0, *(match.end() for match in _SENTENCE_END.finditer(text)), len(text)]
    return [text[start:end] for start, end in itertools.pairwise(edges)]
