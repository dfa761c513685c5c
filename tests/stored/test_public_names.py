"""The names, commands and presets of release 90a95f0 are still there."""

import importlib
import operator

import pytest

from jaxdecept import read_config
from jaxdecept.cli import main

NAMES = {
    "jaxdecept": """read_corpus train train_seeds load evaluate crossval curve compare tune ablate swing gan
        segment Batch.from_padded Config read_config Clip Corpus data features metrics models nn
        errors.JaxdeceptError""",
    "jaxdecept.features": """is09 mfcc extract feature_names IS09_NAMES is09_padded mfcc_padded BACKENDS
        KINDS""",
    "jaxdecept.nn": """load_bert Bert.embed Bert.encode Bert.mlm_logits Bert.allow_fused_attention BertConfig
        BiLSTM.summarize LSTM.summarize MLP MLPSettings MaskedBatchNorm Standardize Dropout AttentionPool
        mean_pool""",
    "jaxdecept.models": """BertBranch BertSettings BLSTMSettings FrameBLSTM WordBLSTM Hybrid SingleBranch
        AcousticDNN""",
    "jaxdecept.data": """SAMPLE_RATE Clip clip_durations clip_fingerprints read_clips to_samples Corpus.take
        Corpus.audio_problems Corpus.check_audio Features synthetic_corpus CrossvalSettings read_corpus
        segment Split SplitSettings split_corpus describe write_table""",
    "jaxdecept.data.audio": "Clip",
    "jaxdecept.features.masking": "Variant",
    "jaxdecept.data.tfds_builders": "ManifestBuilder",
}
COMMANDS = """train predict evaluate inspect features segment tfds crossval tune curve compare ablate swing
    gan bench"""
PRESETS = """bert blstm-mfcc blstm-words dnn forest forest-ngram fusion hybrid ngram paper/bert
    paper/blstm-mfcc paper/blstm-words paper/dnn paper/dnn-is13 paper/forest paper/forest-ngram paper/hybrid
    paper/ngram"""


@pytest.mark.parametrize("module", NAMES)
def test_python_names(module):
    for name in NAMES[module].split():
        assert operator.attrgetter(name)(importlib.import_module(module)) is not None


def test_commands(capsys):
    for command in COMMANDS.split():
        with pytest.raises(SystemExit, match="0"):
            main([command, "--help"])
        assert f"usage: jaxdecept {command}" in capsys.readouterr().out


def test_presets():
    for preset in PRESETS.split():
        assert read_config(preset).model.kind == preset.removeprefix("paper/").removesuffix("-is13")
