"""Text as words for a BLSTM, and as word pieces for a pretrained encoder."""

import dataclasses
import itertools
import json
import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from jaxdecept.batch import Sequences
from jaxdecept.data import Corpus
from jaxdecept.errors import ConfigError
from jaxdecept.features.masking import Variant
from jaxdecept.features.text.glove import read_glove
from jaxdecept.features.text.word_pieces import WordPieces
from jaxdecept.features.text.words import CURRENT, TokenizerName, Vocabulary, tokenize
from jaxdecept.files import write_text
from jaxdecept.inputs.base import FeatureSettings, Input, Shared
from jaxdecept.nn.pretrained.bert_config import BertConfig
from jaxdecept.nn.pretrained.bert_weights import read_bert_config

log = logging.getLogger(__name__)


class Words(Input):
    """Word ids, under a vocabulary of the training texts.

    It gives `Sequences` of ids below `len(vocabulary)`. `settings` is the `[features]` table.
    """

    column = "text"
    vocabulary: Vocabulary

    def __init__(self, settings: FeatureSettings) -> None:
        self.settings = settings
        self.tokenizer: TokenizerName = CURRENT

    def check_sources(self) -> None:
        if self.settings.glove:
            read_glove(self.settings.glove, [], dimensions=self.settings.embedding_size)

    def fit(self, train: Corpus, shared: Shared) -> None:
        self.vocabulary = self.vocabulary_of(train, shared)

    def vocabulary_of(self, corpus: Corpus, shared: Shared) -> Vocabulary:
        counts = Counter(itertools.chain.from_iterable(self._tokens(corpus, shared)))
        return Vocabulary.from_counts(counts, min_count=self.settings.min_count, tokenizer=self.tokenizer)

    def encode(self, corpus: Corpus, shared: Shared) -> Sequences:
        return Sequences.of(list(map(self.vocabulary.ids, self._tokens(corpus, shared))))

    def encode_masked(self, corpus: Corpus, variants: Sequence[Variant]) -> Sequences:
        return Sequences.of(self.vocabulary.encode_masked(corpus.texts or (), variants))

    def save(self, folder: Path) -> None:
        self.vocabulary.save(folder / "vocabulary.json")

    def restore(self, folder: Path) -> None:
        self.vocabulary = Vocabulary.load(folder / "vocabulary.json")
        self.tokenizer = self.vocabulary.tokenizer

    def _tokens(self, corpus: Corpus, shared: Shared) -> list[list[str]]:
        known: dict[str, list[str]] = shared.once(("tokens", self.tokenizer), dict)
        texts = corpus.texts or ()
        known.update((text, tokenize(text, self.tokenizer)) for text in texts if text not in known)
        return [known[text] for text in texts]


class Pieces(Input):
    """The word pieces of an encoder, in windows that fit it."""

    column = "text"
    config: BertConfig
    pieces: WordPieces

    def __init__(self, settings: FeatureSettings, encoder: str) -> None:
        self.settings = settings
        self.encoder = encoder

    def check_sources(self) -> None:
        self.config = read_bert_config(self.encoder)
        self._check_limit()

    def fit(self, train: Corpus, shared: Shared) -> None:
        self.config = shared.once(("encoder config", self.encoder), lambda: read_bert_config(self.encoder))
        self._check_limit()
        self.pieces = shared.once(
            ("tokenizer", self.encoder), lambda: WordPieces.from_pretrained(self.encoder)
        )
        if self.pieces.vocab_size > self.config.vocab_size:
            raise ConfigError(
                f"The tokenizer of '{self.encoder}' has {self.pieces.vocab_size} pieces, but its weights "
                f"have {self.config.vocab_size}. Use the tokenizer that the model was trained with."
            )

    def encode(self, corpus: Corpus, shared: Shared) -> Sequences:
        return shared.once(
            ("pieces", corpus, self.pieces, self.settings), lambda: self.encode_masked(corpus, None)
        )

    def encode_masked(self, corpus: Corpus, variants: Sequence[Variant] | None) -> Sequences:
        settings = self.settings
        limit = settings.max_pieces or self.config.window_length
        encoded = self.pieces.encode(
            corpus.texts or (),
            max_length=limit,
            truncate=settings.truncate,
            separate_sentences=settings.separate_sentences,
            variants=variants,
        )
        if encoded.truncated:
            log.warning(
                "%d of %d rows are cut to %d word pieces", encoded.truncated, len(encoded.windows), limit
            )
        return Sequences.of(encoded.windows)

    def save(self, folder: Path) -> None:
        self.pieces.save(folder / "tokenizer.json")
        write_text(folder / "encoder.json", json.dumps(dataclasses.asdict(self.config), indent=2))

    def restore(self, folder: Path) -> None:
        self.pieces = WordPieces.load(folder / "tokenizer.json")
        self.config = BertConfig(**json.loads((folder / "encoder.json").read_bytes()))

    def _check_limit(self) -> None:
        if self.settings.max_pieces > self.config.max_length:
            raise ConfigError(
                f"features.max_pieces = {self.settings.max_pieces} is past the limit of '{self.encoder}'. "
                f"Set it to {self.config.max_length} or less."
            )
