"""The branch that reads text with a pretrained encoder. Its frozen layers run once for a whole job."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import flax.linen as nn
import jax
import numpy as np
from tqdm.auto import tqdm

from jaxdecept.batch import Batch, Examples, Sequences, Values, Weights, flat, nested
from jaxdecept.classifiers.branch import Branch, Compute, Start, Training, register_branch
from jaxdecept.devices import KEPT_PROGRAMS, Devices
from jaxdecept.engine.packing import Arranged, Layout, gather
from jaxdecept.engine.predict import arrange_all, map_steps
from jaxdecept.inputs.base import FeatureSettings
from jaxdecept.inputs.text import Pieces
from jaxdecept.models.bert_classifier import BertBranch, BertSettings
from jaxdecept.nn.pretrained.bert import Bert
from jaxdecept.nn.pretrained.bert_weights import load_bert
from jaxdecept.nn.pretrained.stacking import Params, stack_layers, unstack_layers

MOST_STATE_BYTES = 2 << 30  # past this, the frozen layers run in every step

_ENCODER = "params/encoder/"


@register_branch
@dataclass(frozen=True)
class EncoderBranch(Branch[Pieces]):
    kind: Literal["bert"] = "bert"
    encoder: str = "google-bert/bert-base-uncased"
    bert: BertSettings = BertSettings()

    layout = Layout(tight=True)

    def input(self, features: FeatureSettings) -> Pieces:
        return Pieces(features, self.encoder)

    def module(self, input: Pieces, compute: Compute) -> BertBranch:
        return BertBranch(Bert(input.config, compute.dtype, compute.fused_attention), self.bert)

    def start(self, input: Pieces, training: Training) -> Start:
        """The layers that train are one stack, over which one compiled layer is scanned."""
        encoder = self.module(input, training.compute).encoder
        layers = input.config.layers
        frozen = self.bert.frozen_layers(layers)
        below, trained = training.shared.once(
            ("encoder", self.encoder, frozen), lambda: self._load(frozen, layers, training.earlier)
        )
        ids = training.values
        assert isinstance(ids, Sequences)
        state_bytes = len(ids.values) * input.config.hidden_size * np.dtype(encoder.dtype).itemsize
        reads_states = frozen > 0 and state_bytes <= MOST_STATE_BYTES
        values = ids
        if reads_states:
            values = training.shared.once(
                ("frozen states", ids, encoder, self.encoder, frozen),
                lambda: _frozen_states(encoder, below, frozen, ids, training.compute.devices),
            )
            set_aside, below = _changing_encoder(below, unstack_layers), {}
        else:
            set_aside = {}
        return Start(
            BertBranch(encoder, self.bert, frozen, reads_states),
            values,
            given=below | trained,
            pretrained=frozenset(trained),
            frozen=frozenset(below),
            stacked=frozenset(path for path in trained if path.startswith(f"{_ENCODER}layers_")),
            set_aside=set_aside,
            to_stored=lambda weights: _changing_encoder(weights, unstack_layers),
            from_stored=lambda weights: _changing_encoder(
                weights, lambda params: stack_layers(params, frozen, layers)
            ),
        )

    def is_worth_preparing(self, input: Pieces, values: Values) -> bool:
        return True

    def for_prediction(self, module: nn.Module, weights: Weights) -> Weights:
        """With the layers stacked once, and not in every call."""
        assert isinstance(module, BertBranch)
        layers = {path: x for path, x in weights.items() if path.startswith(f"{_ENCODER}layer_")}
        others = {path: x for path, x in weights.items() if path not in layers}
        return others | _stacked(layers, module.encoder.config.layers)

    def _load(self, frozen: int, layers: int, earlier: Weights) -> tuple[Weights, Weights]:
        """The host arrays of the parts that are frozen, and of those that train."""
        if earlier:
            params = nested(earlier)["params"]["encoder"]
        else:
            params = jax.device_get(load_bert(self.encoder)[1]["params"])
        params.pop("mlm_head", None)
        names = ["embedder", *(f"layer_{index}" for index in range(frozen))] if frozen else []
        if frozen == layers:
            names = list(params)  # with any final norm
        below = stack_layers({name: params.pop(name) for name in names}, 0, frozen)
        above = stack_layers(params, frozen, layers)
        return flat({"params": {"encoder": below}}), flat({"params": {"encoder": above}})


def _changing_encoder(weights: Weights, change: Callable[[Params], Params]) -> Weights:
    own = {path.removeprefix(_ENCODER): x for path, x in weights.items() if path.startswith(_ENCODER)}
    if not own:
        return weights
    others = {path: x for path, x in weights.items() if not path.startswith(_ENCODER)}
    return others | {_ENCODER + path: x for path, x in flat(change(nested(own))).items()}


@functools.partial(jax.jit, static_argnums=1)
def _stacked(weights: Weights, layers: int) -> Weights:
    return _changing_encoder(weights, lambda params: stack_layers(params, 0, layers))


@functools.lru_cache(KEPT_PROGRAMS)
def _compiled_lower_layers(encoder: Bert, frozen: int, devices: Devices) -> Callable[..., jax.Array]:
    def lower_layers(params: Params, _: None, batch: Batch) -> jax.Array:
        bound = encoder.bind({"params": params})
        ids, segments, _places = batch.sequence
        return devices.gather(bound.encode(bound.embed(ids, segments), segments, stop=frozen))

    return devices.compile(lower_layers)


def _frozen_states(
    encoder: Bert, weights: Weights, frozen: int, ids: Sequences, devices: Devices
) -> Sequences:
    """What the frozen layers make of every word piece."""
    params = devices.replicate(nested(weights)["params"]["encoder"])
    lower_layers = _compiled_lower_layers(encoder, frozen, devices)
    packer, steps = arrange_all(Examples({"ids": ids}), {"ids": EncoderBranch.layout}, devices)
    states = np.empty((len(ids.values), encoder.config.hidden_size), encoder.dtype)

    def store_states(step: Arranged) -> None:
        plan = jax.tree.map(lambda x: x[0], packer.plan([step], step, 1))
        states[plan.sequence.values] = lower_layers(params, None, gather(plan, packer.examples.arrays))

    done = map_steps(store_states, steps, devices)
    list(tqdm(done, "frozen layers", len(steps), leave=False, delay=1, disable=None))
    states[0] = 0  # all padding went there
    return Sequences(states, ids.window_edges, ids.row_edges)
