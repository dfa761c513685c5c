"""Functionals: statistics of whole contours, each as [clips, contours] under openSMILE's name for it."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from jaxdecept.features.acoustic.contours import Contours, ratio

Statistics = dict[str, jax.Array]


def column_names(
    contours: Sequence[str], stages: Sequence[str], statistics: Sequence[str]
) -> tuple[str, ...]:
    """Names such as "mfcc_sma[1]_max". Each contour's name has braces where its stage goes."""
    return tuple(
        f"{contour.format(stage)}_{statistic}"
        for stage in stages
        for contour in contours
        for statistic in statistics
    )


def columns(statistics: Statistics, names: Sequence[str], contours: slice = slice(None)) -> jax.Array:
    """[B, contours * names], in the order of `column_names`."""
    chosen = jnp.stack([statistics[name] for name in names], axis=-1)[:, contours]
    return chosen.reshape(len(chosen), -1)


def extremes(x: Contours) -> Statistics:
    """The extremes, and the first frame at which each is reached."""
    lowest, highest = x.limits

    def negated_times(time: jax.Array) -> list[jax.Array]:
        return [jnp.where(x.at(time) == limit, -time.astype(jnp.float32), -jnp.inf) for limit in x.limits]

    at_lowest, at_highest = map(jnp.abs, x.maxima(negated_times))
    return x.by_clip(
        {"max": highest, "min": lowest, "range": x.spread, "maxPos": at_highest, "minPos": at_lowest}
    )


def moments(x: Contours) -> Statistics:
    """The mean and the population's moments. A flat contour has skewness and kurtosis 0."""
    variance, third, fourth, _, _ = x.centred_averages
    deviation = jnp.sqrt(variance)
    return x.by_clip(
        {
            "amean": x.mean,
            "stddev": deviation * x.spread,
            "stddevNorm": ratio(deviation * x.spread, x.mean),
            "skewness": ratio(third, variance * deviation),
            "kurtosis": ratio(fourth, variance**2),
        }
    )


def regression(x: Contours) -> Statistics:
    """The least-squares line and parabola over the frames' numbers, and their mean squared errors."""
    variance, _, _, with_line, with_parabola = x.centred_averages
    middle = (x.counts - 1) / 2
    time_variance = (x.counts**2 - 1) / 12
    slope = ratio(with_line, time_variance)
    curve = ratio(with_parabola, time_variance * (x.counts**2 - 4) / 15)
    line_error = jnp.maximum(variance - slope * with_line, 0)
    offset = x.mean - slope * x.spread * middle
    return x.by_clip(
        {
            "linregc1": slope * x.spread,
            "linregc2": offset,
            "linregerrQ": line_error * x.spread**2,
            "qregc1": curve * x.spread,
            "qregc2": (slope - 2 * middle * curve) * x.spread,
            "qregc3": offset + curve * x.spread * (middle**2 - time_variance),
            "qregerrQ": jnp.maximum(line_error - curve * with_parabola, 0) * x.spread**2,
        }
    )
