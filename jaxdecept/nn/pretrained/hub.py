"""The files of a checkpoint, in a folder or on the Hugging Face Hub."""

import json
from pathlib import Path
from typing import Any

import jax.numpy  # noqa: F401  (teaches NumPy bfloat16, which safetensors asks for by name)
import numpy as np
import safetensors

from jaxdecept.errors import DataError


def find_file(name_or_folder: str | Path, *filenames: str, mend: str) -> Path:
    """The first of `filenames` that a checkpoint has, downloaded if need be. `mend` ends the error."""
    folder = Path(name_or_folder).expanduser()
    wanted = " or ".join(filenames)
    if folder.is_dir():
        for filename in filenames:
            if (folder / filename).is_file():
                return folder / filename
        raise DataError(f"The folder {folder} has no {wanted}. {mend}")

    from huggingface_hub import hf_hub_download

    failures = []
    for filename in filenames:
        try:
            return Path(hf_hub_download(str(name_or_folder), filename))
        except Exception as error:  # offline or behind a mirror, an absent file looks like any other failure
            failures.append(error)
    raise DataError(
        f"'{name_or_folder}' is not a folder, and {wanted} could not be fetched from a Hugging Face model "
        f"of that name. Check the name and the network. {mend}\n{failures[0]}"
    ) from failures[0]


def read_json(path: Path) -> dict[str, Any]:
    """The object that a checkpoint's JSON file holds."""
    try:
        table = json.loads(path.read_bytes())
    except ValueError as error:
        raise DataError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(table, dict):
        raise DataError(f"{path} does not hold a JSON object.")
    return table


def read_tensors(name_or_folder: str | Path) -> dict[str, np.ndarray]:
    """Every tensor of a checkpoint, whole or sharded, under its stored name and type."""
    tensors = {}
    for path in _weight_files(name_or_folder):
        try:
            with safetensors.safe_open(path, framework="numpy") as file:
                tensors.update({name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
        except safetensors.SafetensorError as error:
            raise DataError(f"{path} is damaged or cut short ({error}). Fetch it again.") from error
    return tensors


def _weight_files(name_or_folder: str | Path) -> list[Path]:
    mend = "PyTorch's .bin files are not read: save_pretrained in transformers writes safetensors."
    path = find_file(name_or_folder, "model.safetensors", "model.safetensors.index.json", mend=mend)
    if path.suffix == ".safetensors":
        return [path]
    shards = sorted(set(read_json(path).get("weight_map", {}).values()))
    return [find_file(name_or_folder, shard, mend=f"{path.name} lists that shard.") for shard in shards]
