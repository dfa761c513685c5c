"""Text as words for a BLSTM, and as word pieces for a pretrained encoder."""

import dataclasses
import json
import logging
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
from jax.typing import DTypeLike

from jaxdecept.data import Corpus
from jaxdecept.engine.examples import Examples
from jaxdecept.engine.weights import Weights, flat
from jaxdecept.errors import ConfigError
from jaxdecept.features.masking import Variant
from jaxdecept.features.text.glove import read_glove
from jaxdecept.features.text.word_pieces import WordPieces
from jaxdecept.features.text.words import Vocabulary
from jaxdecept.files import write_text
from jaxdecept.inputs.base import SCAN_LANES, FeatureSettings, Stream
from jaxdecept.inputs.memo import once
from jaxdecept.models.bert_classifier import BertBranch, BertSettings
from jaxdecept.models.blstm import BLSTMSettings, WordBLSTM
from jaxdecept.nn.pretrained.bert import Bert, BertConfig
from jaxdecept.nn.pretrained.bert_weights import load_bert, read_bert_config

log = logging.getLogger(__name__)


class TextStream(Stream):
    column = "text"

    @abstractmethod
    def encode_masked(self, corpus: Corpus, variants: Sequence[Variant]) -> list[list[np.ndarray]]:
        """As `encode`, for each variant."""


@dataclass
class WordStream(TextStream):
    settings: FeatureSettings
    lstm: BLSTMSettings

    lanes = SCAN_LANES

    def check_sources(self) -> None:
        if self.settings.glove:
            read_glove(self.settings.glove, [], dimensions=self.settings.embedding_size)

    def fit(self, train: Corpus) -> None:
        texts, least = train.texts or (), self.settings.min_count
        self.vocabulary = once((texts, least), lambda: Vocabulary.fit(texts, min_count=least))
        self._glove = None
        if path := self.settings.glove:
            words, size = self.vocabulary.words, self.settings.embedding_size
            self._glove = once((path, words, size), lambda: read_glove(path, words, dimensions=size))
            log.info("GloVe has %d of the %d words", self._glove[1].sum(), len(self.vocabulary))

    def encode(self, corpus: Corpus, *, training: bool) -> list[list[np.ndarray]]:
        texts = corpus.texts or ()
        return once((texts, self.vocabulary), lambda: [[ids] for ids in self.vocabulary.encode(texts)])

    def encode_masked(self, corpus: Corpus, variants: Sequence[Variant]) -> list[list[np.ndarray]]:
        return [[ids] for ids in self.vocabulary.encode_masked(corpus.texts or (), variants)]

    def branch(self, dtype: DTypeLike) -> nn.Module:
        return WordBLSTM(self.lstm, dtype, len(self.vocabulary), self.settings.embedding_size)

    def initialise(self, random: Weights, train: Examples) -> Weights:
        if self._glove is None:
            return {}
        vectors, found = self._glove
        return {"params/embedding": np.where(found[:, None], vectors, random["params/embedding"])}

    def save(self, folder: Path) -> None:
        self.vocabulary.save(folder / "vocabulary.json")

    def restore(self, folder: Path) -> None:
        self.vocabulary = Vocabulary.load(folder / "vocabulary.json")


@dataclass
class PieceStream(TextStream):
    settings: FeatureSettings
    encoder: str
    bert: BertSettings

    def check_sources(self) -> None:
        self.config = read_bert_config(self.encoder)
        if self.settings.max_pieces > self.config.max_length:
            raise ConfigError(
                f"features.max_pieces = {self.settings.max_pieces} is past the limit of '{self.encoder}'. "
                f"Set it to {self.config.max_length} or less."
            )

    def fit(self, train: Corpus) -> None:
        self.check_sources()
        self.pieces = once(self.encoder, lambda: WordPieces.from_pretrained(self.encoder))
        if self.pieces.vocab_size > self.config.vocab_size:
            raise ConfigError(
                f"The tokenizer of '{self.encoder}' has {self.pieces.vocab_size} pieces, but its weights "
                f"have {self.config.vocab_size}. Use the tokenizer that the model was trained with."
            )

    def encode(self, corpus: Corpus, *, training: bool) -> list[list[np.ndarray]]:
        return once((corpus.texts, self.pieces, self.settings), lambda: self.encode_masked(corpus, None))

    def encode_masked(self, corpus: Corpus, variants: Sequence[Variant] | None) -> list[list[np.ndarray]]:
        settings = self.settings
        limit = settings.max_pieces or self.config.max_length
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
        return encoded.windows

    def branch(self, dtype: DTypeLike) -> nn.Module:
        return BertBranch(Bert(self.config, dtype), self.bert)

    def initialise(self, random: Weights, train: Examples) -> Weights:
        return {}

    def pretrained(self) -> Weights:
        params = load_bert(self.encoder)[1]["params"]
        params.pop("mlm_head", None)
        return jax.device_get(flat({"params": {"encoder": params}}))

    def is_frozen(self, path: str) -> bool:
        parts = self.bert.frozen_parts(self.config.layers)
        return path.startswith(tuple(f"params/encoder/{part}/" for part in parts))

    def save(self, folder: Path) -> None:
        self.pieces.save(folder / "tokenizer.json")
        write_text(folder / "encoder.json", json.dumps(dataclasses.asdict(self.config), indent=2))

    def restore(self, folder: Path) -> None:
        self.pieces = WordPieces.load(folder / "tokenizer.json")
        self.config = BertConfig(**json.loads((folder / "encoder.json").read_bytes()))
