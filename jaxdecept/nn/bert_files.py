"""The files of a checkpoint, in a folder or on the Hugging Face Hub."""

import json
from pathlib import Path
from typing import Any

import jax.numpy  # noqa: F401  (teaches NumPy bfloat16, which safetensors asks for by name)
import numpy as np
import safetensors

from jaxdecept.errors import DataError


def find_file(name_or_folder: str | Path, filename: str) -> Path | None:
    """One file of a checkpoint, downloaded if need be, or None where the checkpoint has no such file."""
    folder = Path(name_or_folder).expanduser()
    if folder.is_dir():
        return folder / filename if (folder / filename).is_file() else None

    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(str(name_or_folder), filename))
    except errors.RemoteEntryNotFoundError:
        return None
    except Exception as error:  # the Hub client passes on its HTTP library's own errors
        raise DataError(
            f"'{name_or_folder}' is not a folder, and {filename} could not be fetched from a Hugging Face "
            f"model of that name. Check the name and the network, or give a folder.\n{error}"
        ) from error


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
    if whole := find_file(name_or_folder, "model.safetensors"):
        return [whole]
    index = find_file(name_or_folder, "model.safetensors.index.json")
    if index is None:
        raise DataError(
            f"'{name_or_folder}' has no model.safetensors. PyTorch's .bin files are not read: load the "
            "model in transformers and call save_pretrained, which writes safetensors."
        )
    paths = []
    for shard in sorted(set(read_json(index).get("weight_map", {}).values())):
        path = find_file(name_or_folder, shard)
        if path is None:
            raise DataError(f"'{name_or_folder}' lacks {shard}, which {index.name} lists.")
        paths.append(path)
    return paths
