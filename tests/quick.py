"""Tiny models compile far longer than they run, so most tests compile them without optimisation."""

import jax

from jaxdecept.devices import Devices


def compile_quickly(patch):
    """`patch` is `setattr`, or pytest's. It also makes one device the default, as on most machines."""
    jax.config.update("jax_disable_most_optimizations", True)
    initialise = Devices.__init__

    def with_one_by_default(self, parallel="jit", count=0):
        initialise(self, parallel, count or 1)

    def unoptimised(compiler):
        return lambda *arguments, **options: compiler(*arguments, "once", **options)

    patch(Devices, "__init__", with_one_by_default)
    for name in "compile", "compile_side_by_side":
        patch(Devices, name, unoptimised(getattr(Devices, name)))
