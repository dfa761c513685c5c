"""Word pieces: agreement with transformers, windows, sentences and saved files."""

import json
import subprocess
import sys

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from jaxdecept.errors import ConfigError, DataError, RunError
from jaxdecept.features.masking import Variant
from jaxdecept.features.text.word_pieces import WordPieces

# MiniLM's tokenizer file asks for truncation and padding at 128.
NAMES = ["sentence-transformers/all-MiniLM-L6-v2", "FacebookAI/roberta-base"]
LONG = "The caf\u00e9 was unremarkable, but \U0001f600 we stayed.\nTwice! " * 20
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b", "."]


@pytest.fixture(scope="module", params=NAMES)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def pieces(name):
    return WordPieces.from_pretrained(name)


@pytest.fixture(scope="module")
def reference(name):
    import transformers

    return transformers.AutoTokenizer.from_pretrained(name)


def windows(pieces, text, max_length=512, **options):
    return [window.tolist() for window in pieces.encode([text], max_length=max_length, **options).windows[0]]


def test_ids_are_those_of_transformers(pieces, reference):
    texts = [LONG, "", "NA", " two  spaces "]
    encoded = pieces.encode(texts, max_length=512)
    assert [window.tolist() for (window,) in encoded.windows] == reference(texts)["input_ids"]
    assert {window.dtype for (window,) in encoded.windows} == {np.dtype(np.int32)}
    assert pieces.encode([], max_length=512).windows == []


@pytest.mark.parametrize("max_length", [3, 50, 128])
def test_all_of_a_long_text_counts_in_near_equal_windows(pieces, reference, max_length):
    start, *words, end = reference(LONG)["input_ids"]
    cut = windows(pieces, LONG, max_length)
    lengths = [len(window) for window in cut]
    assert [id_ for window in cut for id_ in window[1:-1]] == words
    assert {(window[0], window[-1]) for window in cut} == {(start, end)}
    assert max(lengths) <= min(max_length, min(lengths) + 1)
    assert (len(cut) - 1) * (max_length - 2) < len(words)


def test_truncation_is_counted(pieces, reference):
    texts = [LONG, "a a a", "a a a a"]
    encoded = pieces.encode(texts, max_length=5, truncate=True)
    expected = reference(texts, truncation=True, max_length=5)["input_ids"]
    assert [window.tolist() for (window,) in encoded.windows] == expected
    assert (encoded.truncated, pieces.encode(texts, max_length=5).truncated) == (2, 0)


def test_a_separator_follows_each_sentence(pieces, reference):
    sentences = ["Mr. Li paid $3.50.", ' He said "never!"', " Why...?", " Who knows"]
    expected = [pieces.start_id]
    for sentence in sentences:
        expected += reference(sentence)["input_ids"][1:]
    assert windows(pieces, "".join(sentences), separate_sentences=True) == [expected]
    for text in ["", "One sentence. "]:
        assert windows(pieces, text, separate_sentences=True) == windows(pieces, text)


def test_special_tokens_in_a_text_stay_text_also_after_saving(pieces, reference, tmp_path):
    text = "a [MASK] [SEP] [CLS] [PAD] <s> </s> <mask> <pad> b"
    pieces.save(tmp_path / "tokenizer.json")
    loaded = WordPieces.load(tmp_path / "tokenizer.json")
    (ids,) = windows(pieces, text)
    assert not set(ids[1:-1]) & set(reference.all_special_ids)
    assert windows(loaded, text + LONG) == windows(pieces, text + LONG)


@pytest.mark.parametrize(("extra", "expected"), [([], [2, 5, 6, 1, 3]), (["A"], [2, 8, 6, 1, 3])])
def test_a_lone_vocabulary_loads_and_keeps_case_if_it_has_capitals(tmp_path, extra, expected):
    (tmp_path / "vocab.txt").write_text("\n".join(VOCABULARY + extra))
    assert windows(WordPieces.from_pretrained(tmp_path), "A b c") == [expected]


def test_a_window_never_doubles_a_separator(tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join(VOCABULARY))
    cut = windows(WordPieces.from_pretrained(tmp_path), "a. b.", 5, separate_sentences=True)
    assert cut == [[2, 5, 7, 3], [2, 6, 7, 3]]


def test_a_tokenizer_file_loads_without_transformers(pieces, tmp_path):
    pieces.save(tmp_path / "tokenizer.json")
    script = (
        "import sys; from jaxdecept.features.text.word_pieces import WordPieces;"
        "WordPieces.load(sys.argv[1] + '/tokenizer.json').encode(['a'], max_length=8);"
        "WordPieces.from_pretrained(sys.argv[1]);"
        "assert not {'transformers', 'torch', 'huggingface_hub'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


def test_mistakes_are_explained(pieces, tmp_path):
    with pytest.raises(DataError, match=r"has no tokenizer\.json"):
        WordPieces.from_pretrained(tmp_path)
    (tmp_path / "tokenizer.json").write_text("{")
    with pytest.raises(DataError, match="could not be loaded"):
        WordPieces.from_pretrained(tmp_path)
    with pytest.raises(RunError, match="could not be read"):
        WordPieces.load(tmp_path / "tokenizer.json")
    with pytest.raises(ConfigError, match="max_length = 2"):
        pieces.encode(["a"], max_length=2)


@pytest.mark.parametrize("encoder", ["FacebookAI/xlm-roberta-base", "answerdotai/ModernBERT-base"])
def test_other_families_tokenize_mask_and_keep_spelled_tokens_as_text(encoder, tmp_path):
    import transformers

    reference = transformers.AutoTokenizer.from_pretrained(encoder)
    WordPieces.from_pretrained(encoder).save(tmp_path / "tokenizer.json")
    pieces = WordPieces.load(tmp_path / "tokenizer.json")
    assert windows(pieces, LONG) == [reference(LONG)["input_ids"]]
    assert pieces.mask_id == reference.mask_token_id

    text = "a <s> b </s><mask> <pad> <unk> [MASK] [SEP] c"
    (ids,) = windows(pieces, text)
    assert not set(ids[1:-1]) & set(pieces.special_ids)
    assert pieces.decode(ids) == text

    text = "The Affinia was fine"
    (plain,) = np.array(windows(pieces, text))
    (masked,) = np.array(windows(pieces, text, variants=[Variant(0, ((3, 12),))]))  # with both spaces
    assert pieces.decode(plain[masked == pieces.mask_id].tolist()) == "Affinia"


def test_a_sentencepiece_model_that_cannot_be_read_names_the_mend(tmp_path, monkeypatch):
    (tmp_path / "sentencepiece.bpe.model").write_bytes(b"")
    monkeypatch.setitem(sys.modules, "sentencepiece", None)
    with pytest.raises(DataError, match="pip install sentencepiece"):
        WordPieces.from_pretrained(tmp_path)


@pytest.mark.parametrize("named", ["RobertaTokenizer", "BertTokenizer"])
def test_a_tokenizer_file_is_used_as_it_is(tmp_path, named):
    ids = {"<s>": 0, "</s>": 1, "<unk>": 2, "I": 3, "i": 4, "was": 5}
    tokenizer = Tokenizer(models.WordPiece(ids, unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 1), ("<s>", 0))
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": named}))
    assert windows(WordPieces.from_pretrained(tmp_path), "I was i") == [[0, 3, 5, 4, 1]]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (
            {"tokenizer_class": "BertJapaneseTokenizer", "word_tokenizer_type": "basic"},
            "BertJapaneseTokenizer exists only as Python code",
        ),
        ({"tokenizer_class": "RobertaTokenizer"}, "finds no words in vocab.txt"),
    ],
)
def test_a_vocabulary_of_another_tokenizer_is_not_read_as_berts(tmp_path, table, cause):
    (tmp_path / "vocab.txt").write_text("\n".join(VOCABULARY))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(table))
    with pytest.raises(DataError, match=cause):
        WordPieces.from_pretrained(tmp_path)


def test_a_lone_surrogate_is_read_as_a_question_mark(pieces):
    assert windows(pieces, "a \ud83d b") == windows(pieces, "a ? b")
    ((masked,),) = pieces.encode(["a \ud83d b"], max_length=8, variants=[Variant(0, ((4, 5),))]).windows
    assert masked.tolist() == [*windows(pieces, "a ?")[0][:-1], pieces.mask_id, pieces.separator_id]
