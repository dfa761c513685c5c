"""A masked language model that writes: from a seed token and masks, it fills one place at a time."""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxdecept.batch import Array, Weights, nested
from jaxdecept.features.text.word_pieces import WordPieces
from jaxdecept.nn.pretrained.bert import Bert

_LEAD = 2  # the start token and the seed come before the places that are filled
_NEVER = -1e30
_WORDS = "params/embedder/words"
_BIAS = "params/mlm_head/bias"
_UNWRITTEN_BIAS = -1e4  # no softmax gives such a piece any probability, and it fits half precision


class Samples(NamedTuple):
    ids: jax.Array  # [B, length]
    last_inputs: jax.Array  # [B, length + 3] what the last pass read


@dataclass(frozen=True)
class Generator:
    """Its methods are pure functions of the encoder's `weights`, masked-LM head included.

    It holds the rows of the encoder's vocabulary that `vocabulary` lists. Ids are always the tokenizer's,
    and logits have one column for each entry of `vocabulary`.
    """

    encoder: Bert
    length: int
    top_k: int
    frame: tuple[int, int]  # the ids that start and end a sequence
    mask_id: int
    banned: tuple[int, ...]  # special tokens, and ids that the tokenizer lacks
    vocabulary: tuple[int, ...]  # ascending

    @classmethod
    def over(cls, encoder: Bert, pieces: WordPieces, *, length: int, top_k: int) -> Self:
        """A generator with the whole vocabulary of `encoder`, whose tokenizer is `pieces`."""
        size = encoder.config.vocab_size
        banned = *pieces.special_ids, *range(pieces.vocab_size, size)
        frame = pieces.start_id, pieces.separator_id
        return cls(encoder, length, top_k, frame, pieces.mask_id, banned, tuple(range(size)))

    def limited_to(self, ids: np.ndarray) -> Self:
        """A generator that knows only these ids. Scoring a whole vocabulary can cost more than the layers.

        Its logits have a bias even if the encoder's have none, since `whole_weights` needs one.
        """
        vocabulary = tuple(np.union1d(ids, [*self.frame, self.mask_id]).tolist())
        config = dataclasses.replace(self.encoder.config, vocab_size=len(vocabulary), logit_bias=True)
        return dataclasses.replace(self, encoder=self.encoder.clone(config=config), vocabulary=vocabulary)

    def own_weights(self, pretrained: Weights) -> Weights:
        """The whole encoder's host arrays, cut down to this generator's vocabulary."""
        own = pretrained | {_WORDS: pretrained[_WORDS][self._ids]}
        if self.encoder.config.logit_bias:
            own[_BIAS] = pretrained.get(_BIAS, np.zeros(len(pretrained[_WORDS]), np.float32))[self._ids]
        return own

    def whole_weights(self, own: Weights, pretrained: Weights) -> Weights:
        """Undo `own_weights`. The whole encoder then writes no piece that this generator lacks."""
        if _BIAS not in own:
            return own
        words = pretrained[_WORDS].copy()
        words[self._ids] = own[_WORDS]
        bias = np.full(len(words), _UNWRITTEN_BIAS, np.float32)
        bias[self._ids] = own[_BIAS]
        return own | {_WORDS: words, _BIAS: bias}

    def sample(self, weights: Weights, keys: jax.Array) -> Samples:
        """One sample for each of the keys [B], which depends on no other key."""
        seed_keys, order_keys, draw_keys = jax.vmap(lambda key: jax.random.split(key, 3), out_axes=1)(keys)
        orders = jax.vmap(lambda key: _LEAD + jax.random.permutation(key, self.length))(order_keys)
        rows = jnp.arange(len(keys))

        def fill(ids: jax.Array, places: jax.Array) -> tuple[jax.Array, None]:
            place_keys = jax.vmap(jax.random.fold_in)(draw_keys, places)
            return ids.at[rows, places].set(self.draw(self.scores_at(weights, ids, places), place_keys)), None

        blank = self.seeded(jnp.full((len(keys), self.length), self.mask_id), seed_keys)
        ids, _ = jax.lax.scan(fill, blank, orders.T)
        return Samples(ids[:, _LEAD:-1], ids.at[rows, orders[:, -1]].set(self.mask_id))

    def seeded(self, ids: jax.Array, keys: jax.Array) -> jax.Array:
        """[B, length] -> [B, length + 3], what the generator reads: the ids after a random seed, framed."""
        seeds = jax.vmap(lambda key: jax.random.choice(key, self._writable, (1,)))(keys)
        return self.framed(jnp.concatenate([seeds, ids], axis=1))

    def framed(self, ids: Array) -> jax.Array:
        """[B, T] -> [B, T + 2], between the tokens that start and end a sequence."""
        return jnp.pad(ids, [(0, 0), (1, 1)], constant_values=((0, 0), self.frame))

    def scores(self, weights: Weights, inputs: jax.Array) -> jax.Array:
        """[B, length, V] logits for every place of `seeded` inputs, from one pass."""
        hidden = self._apply(weights, self._columns(inputs), jnp.ones_like(inputs))
        return self._logits(weights, hidden[:, _LEAD:-1])

    def scores_at(self, weights: Weights, inputs: jax.Array, places: Array) -> jax.Array:
        """[B, V] logits for one place [B] in each row of `inputs`."""
        return self._logits(weights, self._apply(weights, self._columns(inputs), places, method="state_at"))

    def draw(self, scores: jax.Array, keys: jax.Array) -> jax.Array:
        """Ids [B, ...] from among the `top_k` likeliest of logits [B, ..., V], with keys [B]."""
        rows = scores.reshape(-1, scores.shape[-1])  # on more axes, a CPU would sort all of each row
        best, columns = jax.lax.top_k(rows, min(self.top_k, len(self._writable)))
        drawn = jax.vmap(jax.random.categorical)(keys, best.reshape(*scores.shape[:-1], -1))
        return jnp.asarray(self._ids)[columns[jnp.arange(len(rows)), drawn.ravel()]].reshape(drawn.shape)

    def cross_entropy(self, scores: jax.Array, ids: Array) -> jax.Array:
        """[B, length] the loss of the true ids; 0 where one is banned, as the unknown token is."""
        columns = self._columns(ids)
        true = jnp.take_along_axis(scores, columns[..., None], axis=-1)[..., 0]
        return jnp.where(jnp.asarray(self._is_banned)[columns], 0, jax.nn.logsumexp(scores, axis=-1) - true)

    def word_vectors(self, ids: jax.Array, scores: jax.Array, written: ArrayLike, table: Array) -> jax.Array:
        """[B, length + 2, D] the framed ids' rows of another network's `table`, with gradients to `scores`.

        The values are exactly those of the ids, since a blend would give the samples away. At the places
        [B, length] that were `written`, the gradients are those of the blend under the probabilities.
        """
        blend = jax.nn.softmax(scores) @ table[self._ids]
        passing = jnp.where(jnp.expand_dims(written, -1), blend - jax.lax.stop_gradient(blend), 0)
        return jnp.asarray(table)[self.framed(ids)].at[:, 1:-1].add(passing)

    @property
    def _ids(self) -> np.ndarray:
        return np.array(self.vocabulary, np.int32)

    @property
    def _is_banned(self) -> np.ndarray:
        return np.isin(self._ids, self.banned)

    @property
    def _writable(self) -> np.ndarray:
        return self._ids[~self._is_banned]

    def _columns(self, ids: Array) -> jax.Array:
        """Where each id stands in `vocabulary`."""
        columns = np.searchsorted(self._ids, np.arange(self.vocabulary[-1] + 1))
        return jnp.asarray(columns, jnp.int32)[ids]

    def _logits(self, weights: Weights, hidden: jax.Array) -> jax.Array:
        return self._apply(weights, hidden, method="mlm_logits") + np.float32(_NEVER) * self._is_banned

    def _apply(self, weights: Weights, *inputs: Array, method: str | None = None) -> jax.Array:
        return cast(jax.Array, self.encoder.apply(nested(weights), *inputs, method=method))
