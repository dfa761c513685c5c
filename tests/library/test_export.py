import jax
import numpy as np

from jaxdecept import features
from tests.features.programs import compiled_quickly


def exported(padded, platforms):
    shapes = jax.ShapeDtypeStruct((1, 1600), np.float32), jax.ShapeDtypeStruct((1,), np.int32)
    return jax.export.export(padded, platforms=platforms)(
        *jax.export.symbolic_args_specs(shapes, "rows, ...")
    )


def test_exported_frames_are_those_of_any_batch():
    restored = jax.export.deserialize(exported(features.mfcc_padded, ("cpu", "cuda")).serialize())
    samples, lengths = np.random.default_rng(0).uniform(-1, 1, (3, 1600)), np.int32([1600, 1, 700])
    batch = np.float32(samples), lengths
    results = (compiled_quickly(function)(*batch) for function in (restored.call, features.mfcc_padded))
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-3)


def test_a_large_set_exports_for_an_accelerator():
    """All sets of statistics take one way to a symbolic batch. The manual's example runs that of IS09."""
    (result,) = exported(features.egemapsv02_padded, ("cuda",)).out_avals
    assert jax.export.is_symbolic_dim(result.shape[0])
    assert result.shape[1] == 88
