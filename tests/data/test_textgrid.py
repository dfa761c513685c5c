import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from praatio import textgrid as praatio

from jaxdecept.data.segmenting.textgrid import Interval, choose_tier, read_textgrid, write_textgrid
from jaxdecept.errors import DataError

INTERVALS = [
    Interval(0, 1e-05, ""),
    Interval(1e-05, 1.5, 'Zoë said ""no"!\nitem [2]: 3'),
    Interval(1.5, 2, ""),
]
SHORT = '''File type = "ooTextFile"
Object class = "TextGrid"

0 2 <exists> 2 ! two tiers, "one of points
"TextTier" "keys" 0 2 1 0.5 "F"
"IntervalTier" "words" -0 2 3
0 1e-05 ""
1e-05 1.5 "Zoë said """"no""!
item [2]: 3"
1.5 2 ""
'''
FUZZ = settings(max_examples=300, derandomize=True, deadline=None)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("grids") / "a.TextGrid"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "latin-1"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_long_and_short_give_the_same_intervals_in_any_encoding(path, encoding, newline):
    write_textgrid(path, "words", INTERVALS[1:2], 2)
    for text in path.read_text("utf-8"), SHORT:
        path.write_text(text, encoding, newline=newline)
        assert choose_tier(read_textgrid(path), None, path).intervals == INTERVALS


def test_published_samples_agree_with_praatio(real_data):
    paths = sorted(real_data.glob("formats/*/*.TextGrid"))
    assert len(paths) > 10
    for path in paths:
        theirs = praatio.openTextgrid(str(path), True, "silence", duplicateNamesMode="rename").tiers
        for our, their in zip(read_textgrid(path), theirs, strict=True):
            if their.tierType == "IntervalTier":
                assert [(a, b, text.strip()) for a, b, text in our.intervals] == list(
                    map(tuple, their.entries)
                )
            else:
                assert our.intervals is None


def test_praatio_reads_what_we_write(path):
    write_textgrid(path, "units", [Interval(0.5, 1, 'say "no"'), Interval(1.25, 2, "two\nlines")], 3)
    entries = praatio.openTextgrid(str(path), False).getTier("units").entries
    assert list(map(tuple, entries)) == [(0.5, 1, 'say "no"'), (1.25, 2, "two\nlines")]


def test_a_tier_that_is_absent_or_ambiguous_is_refused_with_the_choices(real_data):
    path = real_data / "formats/praatio/all_tiers_have_the_same_name.TextGrid"
    tiers = read_textgrid(path)
    for name, problem in ("mary", "several tiers"), ("John", "no interval tier"), (None, "no interval tier"):
        with pytest.raises(DataError, match=f"{problem}.*1 'Mary', 2 'Mary'"):
            choose_tier(tiers, name, path)
    assert choose_tier(tiers, "2", path) is tiers[1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SHORT.rpartition("1.5 2")[0], "line 8.*the file ends"),
        (SHORT.replace("-0 2 3", "0 2 2"), "line 10.*more here"),
        (SHORT.replace("-0 2 3", "0 2 1e300"), "the file ends"),
        (SHORT.replace("1.5 2 ", "1.5 1 "), "line 10.*ends before it starts"),
        (SHORT + '"', "never closed"),
        ("time,key\n1,F", "line"),
    ],
)
def test_damage_is_refused_with_its_line(path, text, message):
    path.write_text(text, "utf-8")
    with pytest.raises(DataError, match=message):
        read_textgrid(path)


@FUZZ
@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_categories=["Cc"]) | st.sampled_from('"\n!1[=')))
)
def test_any_labels_survive_writing_and_reading(path, labels):
    intervals = [Interval(n / 3, (n + 1) / 3, label) for n, label in enumerate(["first", *labels])]
    write_textgrid(path, "t", intervals, 0)
    assert read_textgrid(path)[0].intervals == intervals


@FUZZ
@given(
    st.lists(
        st.tuples(
            st.integers(0, len(SHORT)),
            st.integers(0, 4),
            st.binary(max_size=3) | st.sampled_from([b'"', b"-", b"e999", b" 7 "]),
        ),
        max_size=3,
    )
)
def test_a_mutated_file_is_read_soundly_or_refused(path, edits):
    data = SHORT.encode()
    for place, cut, insert in edits:
        data = data[:place] + insert + data[place + cut :]
    path.write_bytes(data)
    with contextlib.suppress(DataError):
        assert all(start <= end for tier in read_textgrid(path) for start, end, _ in tier.intervals or ())
