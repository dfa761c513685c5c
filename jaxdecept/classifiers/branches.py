"""The `[model]` table of each neural model, and the streams that it is made of."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from jaxdecept.classifiers.audio_streams import AcousticStream, FrameStream
from jaxdecept.classifiers.text_streams import PieceStream, WordStream
from jaxdecept.inputs.base import FeatureSettings, Stream
from jaxdecept.models.bert_classifier import BertSettings
from jaxdecept.models.blstm import BLSTMSettings
from jaxdecept.nn.mlp import MLPSettings


class Architecture(ABC):
    if TYPE_CHECKING:

        @property
        def kind(self) -> str: ...

    @abstractmethod
    def streams(self, features: FeatureSettings) -> dict[str, Stream]:
        """Each stream under its branch's name in the network."""


@dataclass(frozen=True)
class DNNModel(Architecture):
    kind: Literal["dnn"] = "dnn"
    dense: MLPSettings = MLPSettings()

    def streams(self, features: FeatureSettings) -> dict[str, Stream]:
        return {"branch": AcousticStream(features, self.dense)}


@dataclass(frozen=True)
class BLSTMModel(Architecture):
    kind: Literal["blstm-words", "blstm-mfcc"] = "blstm-words"
    lstm: BLSTMSettings = BLSTMSettings()

    def streams(self, features: FeatureSettings) -> dict[str, Stream]:
        stream = WordStream if self.kind == "blstm-words" else FrameStream
        return {"branch": stream(features, self.lstm)}


@dataclass(frozen=True)
class BertModel(Architecture):
    kind: Literal["bert"] = "bert"
    encoder: str = "google-bert/bert-base-uncased"
    bert: BertSettings = BertSettings()

    def streams(self, features: FeatureSettings) -> dict[str, Stream]:
        return {"branch": PieceStream(features, self.encoder, self.bert)}


@dataclass(frozen=True)
class HybridModel(Architecture):
    kind: Literal["hybrid"] = "hybrid"
    dense: MLPSettings = MLPSettings()
    lstm: BLSTMSettings = BLSTMSettings()
    encoder: str = ""  # takes the place of the word embeddings and the BLSTM
    bert: BertSettings = BertSettings()

    def streams(self, features: FeatureSettings) -> dict[str, Stream]:
        words = (
            PieceStream(features, self.encoder, self.bert)
            if self.encoder
            else WordStream(features, self.lstm)
        )
        return {"acoustic": AcousticStream(features, self.dense), "lexical": words}


ARCHITECTURES: dict[str, type[Architecture]] = {
    "dnn": DNNModel,
    "blstm-words": BLSTMModel,
    "blstm-mfcc": BLSTMModel,
    "hybrid": HybridModel,
    "bert": BertModel,
}
