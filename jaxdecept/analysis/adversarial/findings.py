"""What a GAN's samples show: how they were judged, whether they are new, and their parts of speech."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxdecept.analysis import tag_counts
from jaxdecept.analysis.folder import Findings
from jaxdecept.data.corpus import MAX_TEXT_CHARACTERS
from jaxdecept.data.splitting.splits import CLASSES
from jaxdecept.data.tables.writing import as_columns
from jaxdecept.features.text.word_pieces import WordPieces
from jaxdecept.reports import analysis_figures, analysis_wording

Line = dict[str, Any]  # of a table, by column

_LOSS_COLUMNS = "label", "step", "generator_loss", "discriminator_loss", "fooled", "masked_lm_loss"
_BETWEEN_TEXTS = "\U0010ffff"  # past every vocabulary


def findings(
    samples: list[Line], history: list[Line], source: str, pieces: WordPieces, real: Sequence[np.ndarray]
) -> Findings:
    """The results, tables and figures. `real` holds the ids of the texts that the GANs were trained on."""
    samples = _with_novelty(samples, pieces, real)
    stages = dict.fromkeys((line["stage"], line["label"]) for line in samples)
    groups = [_group([x for x in samples if (x["stage"], x["label"]) == stage]) for stage in stages]
    after = [line for line in samples if line["stage"] == "after"]
    counts = tag_counts.count_tags([line["text"] for line in after])
    labels = np.array([CLASSES.index(line["label"]) for line in after])
    results: dict[str, Any] = {"data": source, "samples": groups, "variation": {}}
    tags = []
    figures = {"losses": analysis_figures.gan_losses(history)}
    subsets = {"fooling": np.flatnonzero([line["fooled"] for line in after]), "all": np.arange(len(after))}
    for name, chosen in subsets.items():
        lines = tag_counts.tag_lines(counts[chosen], labels[chosen])
        tags += [{"among": name} | line for line in lines]
        figures |= analysis_figures.tags(lines, f"{name}-tag", f"Synthetic samples after training: {name}")
        results["variation"][name] = tag_counts.variation(counts[chosen], labels[chosen], chosen)
    results["summary"] = analysis_wording.gan(results)
    losses = [dict.fromkeys(_LOSS_COLUMNS) | line for line in history]
    tables = {"samples": samples, "judge": groups, "tags": tags, "losses": losses}
    columns = {name: as_columns(lines) for name, lines in tables.items()}
    return Findings(results, columns, figures, {"samples": samples})


def pieces_of(texts: Sequence[str], pieces: WordPieces) -> list[np.ndarray]:
    """Each whole text's ids, with no frame."""
    encoded = pieces.encode(texts, max_length=4 * MAX_TEXT_CHARACTERS, truncate=True)
    return [framed[1:-1] for (framed,) in encoded.windows]


def longest_shared_runs(samples: Iterable[np.ndarray], real: Iterable[np.ndarray]) -> list[int]:
    """For each sample, the most ids in a row that also stand in a row in one of the `real` texts."""
    corpus = _BETWEEN_TEXTS.join(map(_as_characters, real))
    runs = []
    for sample in map(_as_characters, samples):
        longest = 0
        for end in range(1, len(sample) + 1):
            if sample[end - longest - 1 : end] in corpus:
                longest += 1
        runs.append(longest)
    return runs


def _as_characters(ids: np.ndarray) -> str:
    return "".join(map(chr, ids.tolist()))


def _with_novelty(samples: list[Line], pieces: WordPieces, real: Sequence[np.ndarray]) -> list[Line]:
    encoded = pieces_of([line["text"] for line in samples], pieces)
    return [
        line | {"different_pieces": len(np.unique(ids)), "shared_run": run, "copied": int(run == len(ids))}
        for line, ids, run in zip(samples, encoded, longest_shared_runs(encoded, real), strict=True)
    ]


def _group(lines: list[Line]) -> Line:
    """The counts for one class's samples of one stage."""
    label = lines[0]["label"]
    return {
        "stage": lines[0]["stage"],
        "label": label,
        "samples": len(lines),
        "fooled": sum(line["fooled"] for line in lines),
        "judged_as_label": sum(line["judged"] == label for line in lines),
        "distinct": len({line["text"] for line in lines}),
        "copied": sum(line["copied"] for line in lines),
        "longest_shared_run": max(line["shared_run"] for line in lines),
        "different_pieces": float(np.mean([line["different_pieces"] for line in lines])),
    }
