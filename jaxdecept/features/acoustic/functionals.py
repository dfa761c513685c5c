"""Functionals: statistics of whole contours, each as [clips, contours] under openSMILE's name for it."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxdecept.features.acoustic import spectra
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


def moments_without_zeros(x: Contours) -> Statistics:
    """The mean and the relative deviation of the values that are not zero."""
    count, total = x.totals(lambda time: [x.at(time) != 0, x.at(time)])
    mean = ratio(total, count)
    (squares,) = x.totals(lambda time: [jnp.where(x.at(time) == 0, 0, x.at(time) - mean) ** 2])
    return x.by_clip({"amean": mean, "stddevNorm": ratio(jnp.sqrt(ratio(squares, count)), mean)})


def regression(x: Contours) -> Statistics:
    """The least-squares line and parabola over the frames' numbers, and their mean squared errors."""
    variance, _, _, with_line, with_parabola = x.centred_averages
    middle = (x.counts - 1) / 2
    time_variance = (x.counts**2 - 1) / 12
    slope = ratio(with_line, time_variance)
    curve = ratio(with_parabola, time_variance * (x.counts**2 - 4) / 15)
    line_error = jnp.maximum(variance - slope * with_line, 0)
    offset = x.mean - slope * x.spread * middle
    line = {"linregc1": slope * x.spread, "linregc2": offset, "linregerrQ": line_error * x.spread**2}
    parabola = {
        "qregc1": curve * x.spread,
        "qregc2": (slope - 2 * middle * curve) * x.spread,
        "qregc3": offset + curve * x.spread * (middle**2 - time_variance),
        "qregerrQ": jnp.maximum(line_error - curve * with_parabola, 0) * x.spread**2,
    }
    # Through two frames, openSMILE lays the parabola that is zero everywhere.
    of_two = {"qregerrQ": x.mean**2 + variance * x.spread**2}
    parabola = {
        name: jnp.where(x.counts == 2, of_two.get(name, 0), value) for name, value in parabola.items()
    }
    return x.by_clip(line | parabola)


def means(x: Contours) -> Statistics:
    """Other means than the arithmetic one, and the centre of gravity as a share of the length."""

    def terms(time: jax.Array) -> list[jax.Array]:
        value = x.at(time)
        size = jnp.abs(value)
        logarithm = jnp.log(jnp.where(value == 0, 1, size))
        return [value**2, size, jnp.sign(value), jnp.sign(size), logarithm, time * value, time * size]

    square, size, sign, nonzero, logarithm, moment, size_moment = x.averages(terms)
    (positive,) = x.averages(lambda time: [jnp.maximum(x.at(time), 0)])
    return x.by_clip(
        {
            "rqmean": jnp.sqrt(square),
            "posamean": ratio(positive, (nonzero + sign) / 2),
            "flatness": jnp.where(size > 0, ratio(jnp.exp(ratio(logarithm, nonzero)), size), 1),
            "nnz": nonzero,
            "centroid": ratio(moment, x.mean * x.counts),
            "absCentroid": ratio(size_moment, size * x.counts),
        }
    )


def shares_of_time(x: Contours) -> Statistics:
    """How much of the time a contour is above parts of its range, rises, and curves to the left."""
    levels = {f"upleveltime{part}": x.limits[0] + part / 100 * x.spread for part in (25, 50, 75, 90)}

    def terms(time: jax.Array) -> list[jax.Array]:
        value, before, earlier = (x.at(time, back) for back in range(3))
        curves = (time > 1) & (value - before > before - earlier)
        return [value > before, curves, *(value > level for level in levels.values())]

    rises, curves, *above = x.totals(terms)
    shares = {name: ratio(frames, x.counts) for name, frames in zip(levels, above, strict=True)}
    return x.by_clip(
        shares | {"risetime": ratio(rises, x.counts - 1), "leftctime": ratio(curves, x.counts - 2)}
    )


def percentiles(x: Contours, percents: Sequence[int]) -> list[jax.Array]:
    """[B, C] for each percent, interpolated as by NumPy.

    Nothing is sorted. The bits of each wanted value are found one by one, by counting the values below it.
    """
    ranks, remainders = jnp.divmod(np.array(percents)[:, None] * (x.counts.astype(jnp.int32) - 1), 100)

    def as_float(key: jax.Array) -> jax.Array:
        """The float32 that has this place among all of them."""
        sign = jnp.uint32(2**31)
        return jax.lax.bitcast_convert_type(jnp.where(key >= sign, key ^ sign, ~key), jnp.float32)

    def try_bit(number: jax.Array, key: jax.Array) -> jax.Array:
        raised = key | (jnp.uint32(2**31) >> number.astype(jnp.uint32))
        bound = as_float(raised)[:, None]
        (below,) = x.totals(lambda time: [x.at(time) < bound], unroll=8)
        return jnp.where(below <= ranks, raised, key)

    lower = as_float(jax.lax.fori_loop(0, 32, try_bit, jnp.zeros(ranks.shape, jnp.uint32)))
    lower = jnp.where((x.counts > 0) & (lower != 0), lower, 0)
    (up_to,) = x.totals(lambda time: [x.at(time) <= lower[:, None]])
    (negated,) = x.maxima(lambda time: [jnp.where(x.at(time) > lower[:, None], -x.at(time), -jnp.inf)])
    upper = jnp.where((up_to > ranks + 1) | (remainders == 0), lower, -negated)
    return list((lower + (upper - lower) * (remainders / 100)).reshape(-1, *x.shape))


def linear_prediction(x: Contours, order: int) -> Statistics:
    """The coefficients that predict a frame from those before it, and the mean squared error."""

    def products(time: jax.Array) -> list[jax.Array]:
        return [jnp.where(time >= lag, x.at(time) * x.at(time, lag), 0) for lag in range(order + 1)]

    coefficients, error = spectra.predictor(jnp.stack(x.totals(products)))
    named = {f"lpc{number}": values for number, values in enumerate(coefficients)}
    return x.by_clip(named | {"lpgain": ratio(error, x.counts)})
