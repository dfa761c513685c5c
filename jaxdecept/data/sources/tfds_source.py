"""Any TensorFlow Datasets data set with a text or a recording in each example."""

from pathlib import Path
from typing import Any

import numpy as np

from jaxdecept import files
from jaxdecept.data.decoding import SAMPLE_RATE
from jaxdecept.data.tables.reading import Table
from jaxdecept.errors import DataError, JaxdeceptError, import_extra


def read(name: str) -> Table:
    """The data set is prepared first, if it is not in TFDS's folder (`TFDS_DATA_DIR`)."""
    tfds = import_extra("tensorflow_datasets", extra="tfds")
    from jaxdecept.data.sources import tfds_examples  # registers "ott"

    try:
        builder = tfds.builder(name)
        if not builder.is_prepared():
            tfds_examples.prepare(builder)
        parts = builder.as_data_source()
    except JaxdeceptError:
        raise
    except Exception as error:  # each data set's builder has its own
        reason = str(error).strip().partition("\n")[0][:300]
        raise DataError(
            f"tfds:{name} cannot be read ({reason}). Check the name and TFDS_DATA_DIR. "
            "Data sets must be in the array_record format."
        ) from error

    features = builder.info.features
    sounds = [
        key for key, kind in features.items() if isinstance(kind, tfds.features.Audio) or key == "audio"
    ]
    classes = {
        key: kind.names for key, kind in features.items() if isinstance(kind, tfds.features.ClassLabel)
    }
    records = []
    for part, examples in parts.items():
        for example in examples:
            record = {
                key: _cell(x, classes.get(key))
                for key, x in example.items()
                if np.ndim(x) == 0 and not isinstance(x, dict)
            }
            for key in sounds:
                if np.ndim(example[key]):
                    record[key] = str(_as_file(example[key], getattr(features[key], "sample_rate", None)))
            records.append(record | ({"split": str(part)} if len(parts) > 1 else {}))
    return Table.of(f"tfds:{name}", records, hides_speakers="speaker" in features)


def _cell(value: Any, names: list[str] | None) -> str:
    if names:
        return names[value] if value >= 0 else ""  # TFDS hides a label as -1
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _as_file(samples: np.ndarray, rate: int | None) -> Path:
    """A WAV file in the cache. TFDS holds 16-bit samples as int64."""
    import soundfile
    import xxhash

    samples = np.ascontiguousarray(samples, np.float32) / (
        1 if samples.dtype.kind == "f" else np.float32(1 << 15)
    )
    path = (
        files.cache_dir("tfds-audio")
        / f"{xxhash.xxh3_128_hexdigest(samples.tobytes())}-{rate or SAMPLE_RATE}.wav"
    )
    if not path.exists():
        with files.replacing(path) as scratch, scratch.open("wb") as file:
            soundfile.write(file, samples, rate or SAMPLE_RATE, "FLOAT", format="WAV")
    return path
