"""Texts as the pooled activations of a frozen encoder, computed once and cached by content."""

import dataclasses
import functools
from collections.abc import Generator, Sequence
from contextlib import closing
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import xxhash
from tqdm.auto import tqdm

from jaxdecept.batch import Batch, Examples, Sequences, Variables, Weights, flat, nested
from jaxdecept.data import Corpus
from jaxdecept.devices import Devices, compute_dtype
from jaxdecept.engine.packing import Layout
from jaxdecept.engine.predict import predict_batches
from jaxdecept.engine.settings import TrainSettings
from jaxdecept.errors import ConfigError
from jaxdecept.features.acoustic.blocks import Item
from jaxdecept.features.cache import FeatureCache
from jaxdecept.features.masking import Variant
from jaxdecept.files import fingerprint, read_arrays, write_arrays
from jaxdecept.inputs.base import FeatureSettings, Input, Shared
from jaxdecept.inputs.text import Pieces
from jaxdecept.nn.pretrained.bert import Bert
from jaxdecept.nn.pretrained.bert_weights import load_bert

_USUAL_LAYERS = 6
_LARGEST = np.finfo(np.float16).max


def usual_layers(depth: int) -> tuple[int, ...]:
    """Up to six layers, counted from 0, spread from a third of the depth to five sixths of it.

    Lower layers hold little but the words, and the highest are given over to the pretraining task.

    >>> usual_layers(12), usual_layers(2)
    ((4, 5, 6, 7, 8, 9), (0, 1))
    """
    highest = round(depth * 5 / 6) - 1
    return tuple(np.unique(np.linspace(depth // 3, highest, _USUAL_LAYERS).round()).astype(int).tolist())


class _Pooling(nn.Module):
    encoder: Bert
    layers: tuple[int, ...]

    def __call__(self, batch: Batch) -> tuple[jax.Array]:
        count = len(batch.real)
        pieces = batch.sequence
        pooled = self.encoder.pooled_activations(
            pieces.values, pieces.segments, pieces.rows(count), count, self.layers
        )
        return (pooled.reshape(count, -1).clip(-_LARGEST, _LARGEST).astype(jnp.float16),)


class Activations(Input):
    """[N, width] in float16: the mean and the maximum of each feed-forward unit in some of the layers."""

    column = "text"
    weights: Weights  # of the encoder, up to the highest of the layers

    def __init__(
        self, encoder: str, layers: tuple[int, ...], features: FeatureSettings, compute: TrainSettings
    ) -> None:
        self.pieces = Pieces(features, encoder)
        self._asked_layers = layers
        self._compute = compute

    @property
    def layers(self) -> tuple[int, ...]:
        depth = self.pieces.config.layers
        if max(self._asked_layers, default=0) >= depth:
            raise ConfigError(
                f"model.layers has {max(self._asked_layers)}, but the layers of '{self.pieces.encoder}' are "
                f"0 to {depth - 1}. Choose among those, or leave the setting out."
            )
        return self._asked_layers or usual_layers(depth)

    @property
    def width(self) -> int:
        return 2 * len(self.layers) * self.pieces.config.intermediate_size

    @functools.cached_property
    def devices(self) -> Devices:
        return Devices(self._compute.parallel, self._compute.devices)

    def check_sources(self) -> None:
        self.pieces.check_sources()
        self.layers  # noqa: B018

    def fit(self, train: Corpus, shared: Shared) -> None:
        self.pieces.fit(train, shared)
        self.weights = shared.once(("lower layers", self.pieces.encoder, max(self.layers)), self._load)

    def encode(self, corpus: Corpus, shared: Shared) -> np.ndarray:
        ids = self.pieces.encode(corpus, shared)
        # Hosts compute together, so they cannot each skip what their own cache holds.
        cache = shared.training and self.pieces.settings.cache and jax.process_count() == 1
        return shared.once(("activations", ids, self._module), lambda: self._pooled(ids, cache=cache))

    def encode_masked(self, corpus: Corpus, variants: Sequence[Variant]) -> np.ndarray:
        return self._pooled(self.pieces.encode_masked(corpus, variants), cache=False)

    def save(self, folder: Path) -> None:
        self.pieces.save(folder)
        write_arrays(folder, self.weights, "encoder")

    def restore(self, folder: Path) -> None:
        self.pieces.restore(folder)
        self.weights = read_arrays(folder, "encoder")

    @property
    def _module(self) -> _Pooling:
        dtype = compute_dtype(self._compute.precision)
        return _Pooling(Bert(self.pieces.config, dtype, self._compute.fused_attention), self.layers)

    @functools.cached_property
    def _variables(self) -> Variables:
        return self.devices.replicate(nested(self.weights))

    def _load(self) -> Weights:
        params = load_bert(self.pieces.encoder)[1]["params"]
        names = "embedder", *(f"layer_{index}" for index in range(max(self.layers) + 1))
        return jax.device_get(flat({"params": {"encoder": {name: params[name] for name in names}}}))

    def _pooled(self, ids: Sequences, *, cache: bool) -> np.ndarray:
        values = np.empty((len(ids), self.width), np.float16)
        is_missing = np.ones(len(ids), bool)
        keys = self._keys(ids) if cache else [None] * len(ids)
        store = FeatureCache("activations", "jax", keys, dtype=np.float16)
        for row, found in store.read():
            values[row] = found
            is_missing[row] = False
        if is_missing.any():
            with closing(self._computed(ids, np.flatnonzero(is_missing))) as computed:
                bar = {"unit": "text", "leave": False, "delay": 1, "disable": None}
                for row, found in tqdm(store.keep(computed), "encoder", int(is_missing.sum()), **bar):
                    values[row] = found
        return values

    def _computed(self, ids: Sequences, rows: np.ndarray) -> Generator[Item, None, None]:
        batches = predict_batches(
            self._module,
            self._variables,
            Examples({"ids": ids}).take(rows),
            {"ids": Layout(tight=True)},
            self.devices,
            limit=self._compute.predict_batch_size,
        )
        with closing(batches):
            for places, pooled in batches:
                yield from zip(rows[places].tolist(), pooled[:, 0], strict=True)

    def _keys(self, ids: Sequences) -> list[str | None]:
        """For each row, a digest of all that its values depend on. An encoder's name is not its content."""
        encoder = self._module.encoder
        weights = [(path, xxhash.xxh3_128_hexdigest(np.ravel(x).data)) for path, x in self.weights.items()]
        precision = jnp.dtype(encoder.dtype).name
        common = fingerprint([sorted(weights), dataclasses.asdict(encoder.config), self.layers, precision])
        return [fingerprint([common, [window.tolist() for window in ids[row]]]) for row in range(len(ids))]
