"""The DNN, the BLSTMs and the hybrid from Flax's own layers, on batches padded to a few lengths."""

import math
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.traverse_util import unflatten_dict

from benchmarks import batching
from benchmarks.case import Case, Way
from jaxdecept.devices import compute_dtype, on_accelerator


class Stock(nn.Module):
    settings: Any
    weights: Any  # jaxdecept's, for the scaler and the sizes

    @nn.compact
    def __call__(self, inputs: dict[str, Any], train: bool = False) -> list[jax.Array]:
        dtype, weights, parts = compute_dtype("auto"), self.weights, []

        def standardized(x: jax.Array) -> jax.Array:
            return (x - weights["scaler/standardize/mean"]) / weights["scaler/standardize/deviation"]

        if dense := self.settings.get("dense"):
            x = standardized(inputs["acoustic"])
            for i in range(dense["layers"]):
                x = nn.relu(nn.Dense(dense["width"], dtype=dtype, name=f"dense_{i}")(x))
                x = nn.BatchNorm(not train, momentum=0.9, dtype=dtype, name=f"norm_{i}")(x)
                x = nn.Dropout(dense["dropout"], deterministic=not train)(x)
            parts.append(x)
        if lstm := self.settings.get("lstm"):
            table, x, finals = weights.get("params/embedding"), inputs["values"], []
            x = standardized(x) if table is None else nn.Embed(*table.shape, name="embed")(x)
            for direction in "forward", "backward":
                cell = nn.OptimizedLSTMCell(lstm["units"], dtype=dtype, name=direction)
                rnn = nn.RNN(cell, return_carry=True, reverse=direction == "backward")
                (c, h), _ = rnn(x, seq_lengths=inputs["lengths"])
                finals += [h] if table is None else [h, c]
            parts.append(jnp.concatenate(finals, -1))
        main = nn.Dense(2, name="head")(jnp.concatenate(parts, -1))
        return [main, nn.Dense(2, name="auxiliary_head")(parts[1])] if len(parts) > 1 else [main]


def _variables(weights: dict[str, np.ndarray]) -> dict[str, Any]:
    renamed = {}
    for path, x in weights.items():
        if "/lstm/" in path:
            _, _, direction, part = path.split("/")
            for gate, piece in zip("ifgo", np.split(x, 4, -1), strict=True):
                source, name = "i" if part == "kernel" else "h", "bias" if part == "bias" else "kernel"
                renamed[f"params/{direction}/{source}{gate}/{name}"] = piece
        elif not path.startswith("scaler/"):
            renamed[
                path.replace("mlp/", "").replace("variance", "var").replace("/embedding", "/embed/embedding")
            ] = x
    return jax.device_put(unflatten_dict(renamed, sep="/"))


def stock(case: Case) -> dict[str, Way]:
    weights, lengths = case.weights(), case.arrays["lengths"]
    model, variables = Stock(case.facts["config"]["model"], weights), _variables(weights)
    forward = jax.jit(lambda variables, inputs: jax.nn.softmax(model.apply(variables, inputs)[0])[:, 1])  # type: ignore[index]

    def inputs(rows: np.ndarray, per_doubling: int) -> batching.Inputs:
        rung = math.ceil(per_doubling * math.log2(max(lengths[rows].max(), 1)))  # few shapes to compile
        steps = math.floor(2 ** (rung / per_doubling))
        return batching.padded(case.arrays.get("acoustic"), case.sequences, rows, steps)

    def predict(size: int) -> np.ndarray:
        batches = batching.by_length(lengths, size)
        return batching.predict_in_batches(batches, lambda rows: forward(variables, inputs(rows, 4)))

    if not case.is_training:
        sizes = batching.sizes_to_try(case, on_accelerator())
        return {
            f"batches of {size}": Way(partial(predict, size))
            for size in sizes[: None if on_accelerator() else 1]
        }

    settings, labels = case.facts["config"]["train"], case.arrays["labels"]
    optimizer = optax.chain(
        optax.add_decayed_weights(2 * settings["l2"] / len(labels)),
        getattr(optax, settings["optimizer"])(settings["learning_rate"]),
    )
    shares = (
        [1 - settings["auxiliary_weight"], settings["auxiliary_weight"]] if case.kind == "hybrid" else [1]
    )

    @partial(jax.jit, donate_argnums=0)
    def step(state: tuple, batch: batching.Inputs, labels: np.ndarray) -> tuple:
        variables, optimizer_state, key = state
        key, dropout = jax.random.split(key)

        def loss(params: Any) -> tuple[Any, Any]:
            heads, changed = model.apply(
                variables | {"params": params},
                batch,
                True,
                rngs={"dropout": dropout},
                mutable=["batch_stats"],
            )
            losses = [optax.softmax_cross_entropy_with_integer_labels(x, labels).mean() for x in heads]
            return sum(share * part for share, part in zip(shares, losses, strict=True)), changed

        grads, changed = jax.grad(loss, has_aux=True)(variables["params"])
        updates, optimizer_state = optimizer.update(grads, optimizer_state, variables["params"])
        return {**changed, "params": optax.apply_updates(variables["params"], updates)}, optimizer_state, key

    state = _variables(weights), optimizer.init(variables["params"]), jax.random.key(0)

    batches = batching.training_batches(case) if case.kind == "dnn" else batching.grouped_batches(case)
    staged = jax.device_put([(inputs(rows, 2), labels[rows]) for rows in batches])

    def epoch() -> None:
        nonlocal state
        for batch, truth in staged:
            state = step(state, batch, truth)
        jax.block_until_ready(state)

    return {"": Way(epoch, partial(predict, len(labels)))}
