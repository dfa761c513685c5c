"""Process-wide JAX settings. Only the command line sets these."""

from jaxdecept.files import cache_dir


def configure_jax() -> None:
    """Keep compiled programs between commands, unless the user has set up JAX's cache."""
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_dir("compiled")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
