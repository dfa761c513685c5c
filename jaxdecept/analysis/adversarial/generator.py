"""A masked language model that writes: from a seed token and masks, it fills one place at a time."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxdecept.features.text.word_pieces import WordPieces
from jaxdecept.nn.pretrained.bert import Bert

_LEAD = 2  # the start token and the seed come before the places that are filled
_NEVER = -1e30


class Samples(NamedTuple):
    ids: jax.Array  # [B, length]
    last_inputs: jax.Array  # [B, length + 3] what the last pass read


@dataclass(frozen=True)
class Generator:
    """Its methods are pure functions of the encoder's `params`, masked-LM head included."""

    encoder: Bert
    length: int
    top_k: int
    frame: tuple[int, int]  # the ids that start and end a sequence
    mask_id: int
    banned: tuple[int, ...]  # special tokens, and ids that the tokenizer lacks

    @classmethod
    def over(cls, encoder: Bert, pieces: WordPieces, *, length: int, top_k: int) -> "Generator":
        banned = *pieces.special_ids, *range(pieces.vocab_size, encoder.config.vocab_size)
        top_k = min(top_k, encoder.config.vocab_size - len(banned))
        return cls(encoder, length, top_k, (pieces.start_id, pieces.separator_id), pieces.mask_id, banned)

    def sample(self, params: Any, keys: jax.Array) -> Samples:
        """One sample for each of the keys [B], which depends on no other key."""
        seed_keys, order_keys, draw_keys = jax.vmap(lambda key: jax.random.split(key, 3), out_axes=1)(keys)
        seeds = jax.vmap(lambda key: jax.random.categorical(key, self._penalties))(seed_keys)
        orders = jax.vmap(lambda key: _LEAD + jax.random.permutation(key, self.length))(order_keys)
        rows = jnp.arange(len(keys))

        def fill(ids: jax.Array, places: jax.Array) -> tuple[jax.Array, None]:
            scores, choices = jax.lax.top_k(self.scores_at(params, ids, places), self.top_k)
            drawn = jax.vmap(jax.random.categorical)(jax.vmap(jax.random.fold_in)(draw_keys, places), scores)
            return ids.at[rows, places].set(choices[rows, drawn]), None

        blank = jnp.full((len(keys), 1 + self.length), self.mask_id).at[:, 0].set(seeds)
        ids, _ = jax.lax.scan(fill, self.framed(blank), orders.T)
        return Samples(ids[:, _LEAD:-1], ids.at[rows, orders[:, -1]].set(self.mask_id))

    def scores_at(self, params: Any, ids: Any, places: Any) -> jax.Array:
        """[B, V] logits for one place [B] in each row of `ids`."""
        return self._logits(params, self._apply(params, ids, places, method="state_at"))

    def word_vectors(self, params: Any, samples: Samples, table: jax.Array) -> jax.Array:
        """[B, length + 2, D] the framed samples' rows of `table`, with the last pass's gradients.

        The values are exactly those of the drawn words, since a blend would give the samples away.
        The gradients are those of the blend under the last pass's probabilities.
        """
        hidden = self._apply(params, samples.last_inputs, jnp.ones_like(samples.last_inputs))
        blend = jax.nn.softmax(self._logits(params, hidden[:, _LEAD:-1])) @ table
        return table[self.framed(samples.ids)].at[:, 1:-1].add(blend - jax.lax.stop_gradient(blend))

    def framed(self, ids: Any) -> jax.Array:
        return jnp.pad(ids, [(0, 0), (1, 1)], constant_values=((0, 0), self.frame))

    @property
    def _penalties(self) -> np.ndarray:
        penalties = np.zeros(self.encoder.config.vocab_size, np.float32)
        penalties[list(self.banned)] = _NEVER
        return penalties

    def _logits(self, params: Any, hidden: jax.Array) -> jax.Array:
        return self._apply(params, hidden, method="mlm_logits") + self._penalties

    def _apply(self, params: Any, *inputs: jax.Array, method: str | None = None) -> Any:
        return self.encoder.apply({"params": params}, *inputs, method=method)
