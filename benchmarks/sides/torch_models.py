"""The five models in PyTorch, holding jaxdecept's weights."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import rnn

from benchmarks.case import Case

Weights = dict[str, np.ndarray]


def _filled(layer: Any, **values: np.ndarray) -> Any:
    layer.load_state_dict({name: torch.from_numpy(x) for name, x in values.items()}, strict=False)
    return layer


def _linear(weights: Weights, name: str) -> nn.Linear:
    kernel = weights[f"params/{name}/kernel"]
    bias = weights.get(f"params/{name}/bias", np.zeros(kernel.shape[1], np.float32))
    return _filled(nn.utils.skip_init(nn.Linear, *kernel.shape), weight=kernel.T, bias=bias)


def _dense(weights: Weights, settings: dict[str, Any]) -> nn.Sequential:
    layers = nn.Sequential()
    for i in range(settings["layers"]):
        learnt, running = f"params/mlp/norm_{i}", f"batch_stats/mlp/norm_{i}"
        norm = _filled(
            nn.BatchNorm1d(settings["width"]),
            weight=weights[f"{learnt}/scale"],
            bias=weights[f"{learnt}/bias"],
            running_mean=weights[f"{running}/mean"],
            running_var=weights[f"{running}/variance"],
        )
        layers.extend(
            [_linear(weights, f"mlp/dense_{i}"), nn.ReLU(True), norm, nn.Dropout(settings["dropout"])]
        )
    return layers


class BiLSTM(nn.Module):
    """`layout` says how it copes with padding.

    "packed" suits every case. "flipped" runs each direction on padded rows, which is the fast path of
    oneDNN, but gives no final cell state. Rows of one length need neither.
    """

    def __init__(self, weights: Weights, name: str) -> None:
        super().__init__()
        self.layout = "packed"
        width, gates = weights[f"params/{name}/forward/kernel"].shape
        forward, backward = (
            {
                "weight_ih_l0": weights[f"params/{name}/{direction}/kernel"].T,
                "weight_hh_l0": weights[f"params/{name}/{direction}/recurrent"].T,
                "bias_ih_l0": weights[f"params/{name}/{direction}/bias"],
                "bias_hh_l0": np.zeros(gates, np.float32),
            }
            for direction in ("forward", "backward")
        )
        both = forward | {f"{key}_reverse": x for key, x in backward.items()}
        self.both = _filled(nn.LSTM(width, gates // 4, batch_first=True, bidirectional=True), **both)
        self.each = nn.ModuleList(
            _filled(nn.LSTM(width, gates // 4, batch_first=True), **w) for w in (forward, backward)
        )

    def forward(self, x: Tensor, lengths: Tensor, *, finals: bool) -> Any:
        """Outputs [B, T, 2H]; or with `finals`, h and c [2, B, H]. `lengths` is on the host."""
        if self.layout != "always packed" and lengths.min() == x.shape[1]:
            return self.both(x)[finals]
        if self.layout == "flipped":
            rows, last = torch.arange(len(x), device=x.device), lengths.to(x.device) - 1
            flip = rows[:, None], (last[:, None] - torch.arange(x.shape[1], device=x.device)).clamp(min=0)
            ahead, behind = self.each[0](x)[0], self.each[1](x[flip])[0]
            if finals:
                return torch.stack([ahead[rows, last], behind[rows, last]]), None
            return torch.cat([ahead, behind[flip]], -1)
        is_sorted = self.layout == "always packed"
        outputs, states = self.both(rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=is_sorted))
        if finals and not is_sorted:
            return states
        outputs = rnn.pad_packed_sequence(outputs, batch_first=True)[0]
        if finals:  # the ONNX exporter fails unless the outputs are unpacked and used
            return states[0] + 0 * outputs[0, 0, 0], states[1]
        return outputs


class Classifier(nn.Module):
    """Gives the logits of each head."""

    def __init__(self, case: Case) -> None:
        super().__init__()
        weights, self.settings, self.kind = case.weights(), case.facts["config"]["model"], case.kind
        self.heads = nn.ModuleList(
            _linear(weights, h) for h in ("head", "auxiliary_head") if f"params/{h}/bias" in weights
        )
        for name in "mean", "deviation":
            self.register_buffer(
                name, torch.from_numpy(weights.get(f"scaler/standardize/{name}", np.ones(1)))
            )
        self.dense = _dense(weights, self.settings["dense"]) if "dense" in self.settings else None
        self.lstm = (
            None if self.kind == "dnn" else BiLSTM(weights, "lstm_0" if self.kind == "bert" else "lstm")
        )
        if "params/embedding" in weights:
            self.embedding = nn.Embedding.from_pretrained(
                torch.from_numpy(weights["params/embedding"]), freeze=False
            )
        if self.kind == "bert":
            import transformers

            self.encoder = transformers.AutoModel.from_pretrained(self.settings["encoder"])
            self.encoder.pooler = None
            self.query = _linear(weights, "attention/query")
            self.dropout = nn.Dropout(self.settings["bert"]["dropout"])

    def forward(
        self,
        acoustic: Tensor | None = None,
        values: Tensor | None = None,
        lengths: Tensor | None = None,
        heard: Tensor | None = None,
    ) -> list[Tensor]:
        parts = [] if self.dense is None else [self.hear(acoustic) if heard is None else heard]
        if values is not None and lengths is not None:
            parts.append(self._read(values, lengths))
        return [head(x) for head, x in zip(self.heads, [torch.cat(parts, -1), parts[-1]], strict=False)]

    def hear(self, acoustic: Any) -> Tensor:
        """The dense branch alone."""
        assert self.dense is not None
        return self.dense(self._standardized(acoustic))

    def _standardized(self, x: Any) -> Tensor:
        return (x - self.mean) / self.deviation

    def _read(self, values: Tensor, lengths: Tensor) -> Tensor:
        assert self.lstm is not None
        if self.kind == "bert":
            real = torch.arange(values.shape[1], device=values.device) < lengths.to(values.device)[:, None]
            needs_mask = self.lstm.layout == "always packed" or lengths.min() < values.shape[1]
            hidden = self.encoder(values.long(), real if needs_mask else None).last_hidden_state
            states = self.lstm(hidden, lengths, finals=False)
            attention = self.query(states).masked_fill(~real[..., None], -torch.inf).softmax(1)
            return self.dropout((attention * states).sum(1))
        if self.kind == "blstm-mfcc":
            h, _ = self.lstm(self._standardized(values), lengths, finals=True)
            return torch.cat([h[0], h[1]], -1)
        h, c = self.lstm(self.embedding(values), lengths, finals=True)
        return torch.cat([h[0], c[0], h[1], c[1]], -1)
