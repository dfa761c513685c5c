"""python_speech_features' MFCC as batched PyTorch operations, as torchaudio would compute them."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import joblib
import numpy as np
import scipy.fft
import soundfile
import torch
from python_speech_features import get_filterbanks

from benchmarks.case import Case, Way

_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_RATE, _WINDOW, _STEP, _FFT_SIZE = 16_000, 256, 100, 512
_BANDS, _CEPSTRA, _LIFTER, _PREEMPHASIS = 26, 13, 22, 0.97


def _matrices() -> tuple[torch.Tensor, torch.Tensor]:
    """From powers to the bands and the energy; and from their logarithms to the energy and the cepstra."""
    bands = np.vstack([get_filterbanks(_BANDS, _FFT_SIZE, _RATE), np.ones(_FFT_SIZE // 2 + 1)]).T / _FFT_SIZE
    lifter = 1 + _LIFTER / 2 * np.sin(np.pi * np.arange(_CEPSTRA) / _LIFTER)
    cepstra = np.zeros((_BANDS + 1, _CEPSTRA))
    cepstra[:-1, 1:] = (scipy.fft.dct(np.eye(_BANDS), norm="ortho")[:, :_CEPSTRA] * lifter)[:, 1:]
    cepstra[-1, 0] = 1
    return torch.tensor(bands).float().to(_DEVICE), torch.tensor(cepstra).float().to(_DEVICE)


def _mfcc(bands: torch.Tensor, cepstra: torch.Tensor, paths: list[str]) -> list[np.ndarray]:
    """The clips lie end to end in one signal, each from the start of a frame."""
    clips = [soundfile.read(path, dtype="float32")[0] for path in paths]
    counts = 1 + np.ceil(np.maximum(np.array([len(x) for x in clips]) - _WINDOW, 0) / _STEP).astype(int)
    ends = np.cumsum(counts + _WINDOW // _STEP)
    firsts = np.append(0, ends[:-1])
    signal = np.zeros(ends[-1] * _STEP, np.float32)
    for samples, first in zip(clips, firsts, strict=True):
        place = signal[first * _STEP :][: len(samples)]
        place[:] = samples
        place[1:] -= _PREEMPHASIS * samples[:-1]
    frames = torch.from_numpy(signal).to(_DEVICE).unfold(0, _WINDOW, _STEP)
    spectra = torch.fft.rfft(frames, _FFT_SIZE)
    powers = spectra.real.square().addcmul_(spectra.imag, spectra.imag)
    values = ((powers @ bands).clamp_(min=np.finfo(float).eps).log_() @ cepstra).cpu().numpy()
    return [values[first : first + count] for first, count in zip(firsts, counts, strict=True)]


def batched(case: Case) -> dict[str, Way]:
    torch.set_num_threads(1)  # each core reads and transforms batches of its own
    pool = ThreadPoolExecutor(joblib.cpu_count())
    compute = partial(_mfcc, *_matrices())
    paths = case.facts["paths"]

    def work(size: int) -> list[np.ndarray]:
        batches = [paths[start : start + size] for start in range(0, len(paths), size)]
        return [frames for batch in pool.map(compute, batches) for frames in batch]

    sizes = (16, 64) if _DEVICE == "cuda" else (2, 8)
    return {f"batches of {size}": Way(partial(work, size)) for size in sizes}
