"""What is compared with what."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Side:
    """`function` in `benchmarks.sides` does the work, in a process of its own."""

    title: str
    function: str
    role: str = "peer"  # "ours", "peer", or shown apart: "untuned", "int8", "one device"


OURS = Side("jaxdecept", "ours.on_all_devices", "ours")
SMILE = Side("openSMILE", "audio.opensmile_alone")
EAGER = Side("PyTorch", "pytorch.eager")
COMPILED = Side("PyTorch, compiled", "pytorch.compiled")
UNTUNED = Side("PyTorch, untuned", "pytorch.untuned", "untuned")
ONNX = Side("ONNX Runtime", "onnx_runtime.full_precision")
INT8 = Side("ONNX Runtime, int8", "onnx_runtime.int8", "int8")
FLAX = Side("Flax layers", "stock_flax.stock")
SMILE_TORCH = Side("openSMILE + PyTorch", "audio.opensmile_and_pytorch")
TEXT_TORCH = Side("PyTorch", "text.tokenizer_and_pytorch")


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    peers: tuple[Side, ...]
    job: str = ""  # of `jaxdecept.bench.jobs`, where it is not `name`
    ours: Side = OURS


_MASKING = (
    Side(EAGER.title, "analyses.sorted_variants"),
    Side(UNTUNED.title, "analyses.padded_variants", "untuned"),
)
_MODELS = {
    "dnn": "DNN",
    "blstm-words": "Word BLSTM",
    "blstm-mfcc": "MFCC BLSTM",
    "hybrid": "Hybrid",
    "bert": "BERT",
}
_ENCODERS = {"distilbert": "DistilBERT", "xlm-roberta": "XLM-R", "modernbert": "ModernBERT"}
# torch.compile leaves nn.LSTM as it is, a DNN has no padding, and Flax ships no BERT.
_PEERS = {
    "dnn": (EAGER, COMPILED, FLAX),
    "blstm-words": (EAGER, FLAX, UNTUNED),
    "blstm-mfcc": (EAGER, FLAX, UNTUNED),
    "hybrid": (EAGER, COMPILED, FLAX, UNTUNED),
    "bert": (EAGER, COMPILED, UNTUNED),
}


def _predicting_peers(kind: str) -> tuple[Side, ...]:
    """ONNX Runtime goes first, as the likeliest to win: peers far behind the fastest are timed only once."""
    peers = ONNX, *_PEERS[kind]
    return (*peers, INT8) if kind == "bert" else peers


def _training_peers(kind: str) -> tuple[Side, ...]:
    """On short texts, the eager side tries the usual shuffled batches itself."""
    return tuple(side for side in _PEERS[kind] if side != UNTUNED or kind in ("bert", "blstm-mfcc"))


ROWS = (
    Row("is09", "IS09, CXD-shaped", (SMILE,)),
    Row("is09-long", "IS09, 28 s clips", (SMILE,)),
    Row("is13", "IS13, CXD-shaped", (SMILE,)),
    Row("is13-long", "IS13, 28 s clips", (SMILE,)),
    Row("egemapsv02", "eGeMAPS, CXD-shaped", (SMILE,)),
    Row("egemapsv02-long", "eGeMAPS, 28 s clips", (SMILE,)),
    Row(
        "mfcc",
        "MFCC, CXD-shaped",
        (Side(EAGER.title, "torch_mfcc.batched"), Side("python_speech_features", "audio.mfcc_alone")),
    ),
    Row("wav-hybrid", "WAV to hybrid, CXD-shaped", (SMILE_TORCH,)),
    Row("wav-hybrid-10x", "WAV to hybrid, ten times the corpus", ()),
    Row("wav-hybrid-long", "WAV to hybrid, 28 s clips", (SMILE_TORCH,)),
    Row("latency-hybrid", "WAV to hybrid, one at a time", (Side(SMILE_TORCH.title, "audio.one_at_a_time"),)),
    Row(
        "cold-start",
        "Cold predict of one example, hybrid",
        (Side(SMILE_TORCH.title, "cold_start.peer"),),
        job="latency-hybrid",
        ours=Side(OURS.title, "ours.cold_start", "ours"),
    ),
    Row("text-blstm-words", "Text to word BLSTM", (TEXT_TORCH,)),
    Row("text-bert", "Text to BERT", (TEXT_TORCH,)),
    *(
        Row(f"predict-{kind}", f"{title}, prediction", _predicting_peers(kind))
        for kind, title in _MODELS.items()
    ),
    *(Row(f"predict-{kind}", f"{title}, prediction", (EAGER,)) for kind, title in _ENCODERS.items()),
    *(Row(f"train-{kind}", f"{title}, training", _training_peers(kind)) for kind, title in _MODELS.items()),
    Row("ablate-bert", "ablate, BERT", _MASKING),
    Row("swing-bert", "swing, BERT", _MASKING),
    Row(
        "gan-bert",
        "GAN sampling, BERT",
        (Side(EAGER.title, "analyses.sampling"), Side(UNTUNED.title, "analyses.usual_sampling", "untuned")),
    ),
    Row(
        "scaling",
        "Hybrid, training on all devices",
        (Side("jaxdecept, one device", "ours.on_one_device", "one device"),),
        job="train-hybrid",
    ),
)
