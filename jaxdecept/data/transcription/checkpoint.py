"""Finding a Whisper checkpoint that faster-whisper can load."""

import shlex
from pathlib import Path
from typing import NamedTuple

from jaxdecept.data.scanning import file_digest
from jaxdecept.errors import DataError, import_extra
from jaxdecept.files import local_path

_WEIGHTS = "model.bin"


class Checkpoint(NamedTuple):
    name: str  # as the manifest records it
    folder: Path
    digest: str  # of the weights


def find_checkpoint(name_or_folder: str | Path) -> Checkpoint:
    """A folder, or a name that is downloaded once.

    Raises:
        DataError: There is no such model, it cannot be downloaded, or it has yet to be converted.
    """
    import_extra("faster_whisper", extra="speech")
    name = str(name_or_folder)
    folder = local_path(name_or_folder)
    if folder.is_dir():
        name = folder.resolve().name
    elif folder.exists() or isinstance(name_or_folder, Path) or name.startswith((".", "/", "~")):
        raise DataError(f"--model {name}: there is no such folder. Give the one that holds {_WEIGHTS}.")
    else:
        folder = _download(name)
    if not (folder / _WEIGHTS).is_file():
        raise DataError(
            f"--model {name_or_folder} has no {_WEIGHTS}, so it is not in faster-whisper's format. If it is "
            f"a Whisper for transformers, {_how_to_convert(str(name_or_folder))}"
        )
    return Checkpoint(name, folder, file_digest(folder / _WEIGHTS).hex())


def _download(name: str) -> Path:
    import faster_whisper

    sizes = faster_whisper.available_models()
    if "/" not in name and name not in sizes:
        raise DataError(f"--model {name} is no folder, and none of these names: {', '.join(sizes)}.")
    try:
        folder = Path(faster_whisper.download_model(name))
    except Exception as error:  # the hub's client has no common class for its failures
        cause = str(error).strip().partition("\n")[0]
        original = f"openai/whisper-{name if name in sizes and 'distil' not in name else 'base'}"
        raise DataError(
            f"--model {name} is no folder, and could not be downloaded from Hugging Face ({cause})\n"
            "Check the name and the network, or give a folder. To make one from OpenAI's checkpoint, "
            + _how_to_convert(original)
        ) from error
    return folder


def _how_to_convert(source: str) -> str:
    return (
        "convert it once, with PyTorch installed, and pass --model whisper-ct2:\n"
        f"  ct2-transformers-converter --model {shlex.quote(source)} --output_dir whisper-ct2 "
        "--copy_files tokenizer.json preprocessor_config.json"
    )
