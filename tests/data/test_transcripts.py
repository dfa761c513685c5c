"""Transcripts that users bring. The recordings are synthetic tones, so loudness finds their units."""

import json

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxdecept
from jaxdecept.cli import main
from jaxdecept.data.segmenting import words as dealing
from jaxdecept.data.segmenting.textgrid import Interval, write_textgrid
from jaxdecept.data.transcripts.cues import Cue
from jaxdecept.data.transcripts.reading import read_transcript
from jaxdecept.errors import DataError, JaxdeceptError

SOUNDS = [(1, 2), (3, 4), (4.5, 5.5), (7, 9)]
SAID = [
    Cue(1, 2, "Where were you?", "Bo"),
    Cue(3, 5.5, "At home, all night.", "Ann"),
    Cue(7, 8, "Alone?", "Bo"),
    Cue(8, 9, "Yes & no.", "Ann"),
]
ANNS = [(3, 4, "At home,"), (4.5, 5.5, "all night."), (8, 9, "Yes & no.")]


def subtitles(form, cues=SAID, point=",", head=""):
    def clock(seconds):
        return f"00:00:{seconds:06.3f}".replace(".", point)

    blocks = [
        f"{number}\n{clock(cue.start)} --> {clock(cue.end)}\n{form.format(**cue._asdict())}\n"
        for number, cue in enumerate(cues, start=1)
    ]
    return head + "\n".join(blocks)


def write_elan(path):
    import pympi

    file = pympi.Eaf()
    file.add_linguistic_type("pieces", "Symbolic_Subdivision", timealignable=False)
    for name in "Bo", "Ann":
        file.add_tier(f"{name}-speech", part=name)
    for start, end, text, name in SAID:
        file.add_annotation(f"{name}-speech", int(start * 1000), int(end * 1000), text)
    file.add_tier("translation", "pieces", "Ann-speech")
    for word in "Zu", "Hause":
        file.add_ref_annotation("translation", "Ann-speech", 3500, word)
    file.add_tier("veracity")
    file.add_annotation("veracity", 3000, 5500, "lie")
    file.to_file(path)


FORMS = {
    "whisperx.srt": subtitles("[{speaker}]: <i>{text}</i>"),
    "zoom.vtt": subtitles("{speaker}: {text}", point=".", head="WEBVTT\n\n"),
    "teams.vtt": subtitles("<v {speaker}>{text}</v>", point=".", head="WEBVTT\n\nNOTE a\n\n").replace(
        "&", "&amp;"
    ),
    "brackets.srt": subtitles("[{speaker}] {text}"),
    "cpp.json": json.dumps(
        {
            "transcription": [
                {"offsets": {"from": start * 1000, "to": end * 1000}, "text": f" {text}", "speaker": name}
                for start, end, text, name in SAID
            ]
        }
    ),
    "segments.json": json.dumps({"segments": [cue._asdict() for cue in SAID]}),
}


@pytest.fixture
def segment(tmp_path):
    """Segments a recording of `SOUNDS`, and gives each unit's times and text, and the corpus."""
    time = np.arange(12 * 8000) / 8000
    is_on = sum((start <= time) & (time < end) for start, end in SOUNDS)
    soundfile.write(tmp_path / "a.wav", 0.3 * is_on * np.sin(1500 * time), 8000)
    write_elan(tmp_path / "a.eaf")

    def run(name, text=None, **options):
        if text or name in FORMS:
            (tmp_path / name).write_text(text or FORMS[name], "utf-8")
        options = {"silence_db": 30, "overwrite": True, "transcript": tmp_path / name} | options
        jaxdecept.segment(tmp_path / "a.wav", tmp_path / "units.csv", **options)
        corpus = jaxdecept.read_corpus(tmp_path / "units.csv")
        rows = zip(corpus.clips, corpus.texts, strict=True)
        return [(round(clip.start, 1), round(clip.end, 1), text) for clip, text in rows], corpus

    return run


@pytest.mark.parametrize("name", [*FORMS, "a.eaf"])
def test_every_format_gives_the_same_units_and_can_leave_the_interviewer_out(segment, name):
    units, corpus = segment(name)
    assert units == [(1, 2, "Where were you?"), *ANNS[:2], (7, 8, "Alone?"), ANNS[2]]
    assert corpus.speakers == ("Bo", "Ann", "Ann", "Bo", "Ann")
    assert bool(corpus.transcribers) == name.endswith(".json")
    assert segment(name, keep_speaker="ann")[0] == ANNS
    units, corpus = segment(name, drop_speaker=["Bo", "Cy"])
    assert (units, corpus.speakers) == (ANNS, None)
    units, corpus = segment(name, speaker="Ann")
    assert (units, corpus.speakers) == (ANNS, ("Ann",) * 3)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", FORMS)
def test_a_file_saved_on_windows_reads_the_same(tmp_path, name, encoding):
    (tmp_path / name).write_text(FORMS[name].replace("home", "the café"), encoding, newline="\r\n")
    expected = [cue._replace(text=cue.text.replace("home", "the café")) for cue in SAID]
    assert read_transcript(tmp_path / name, 12).cues == expected


def test_words_with_times_go_by_them_and_one_without_lies_between_its_neighbours(segment):
    words = [
        {"word": "I", "start": 3.0, "end": 3.9, "score": float("nan")},
        {"word": "paid", "start": 4.4, "end": 4.7},
        {"word": "$20"},
        {"word": "today.", "start": 5.2, "end": 5.6},
    ]
    whisperx = {"segments": [{"start": 3, "end": 5.6, "text": "I paid $20 today.", "words": words}]}
    units, _ = segment("x.json", json.dumps(whisperx))
    assert [text for _, _, text in units] == ["", "I", "paid $20 today.", ""]


def test_other_writers_of_whispers_json(tmp_path):
    def read(value):
        (tmp_path / "a.json").write_text(json.dumps(value))
        return [cue[:3] for cue in read_transcript(tmp_path / "a.json", 12).cues]

    pieces = [{"word": " well", "start": 1, "end": 2}, {"word": "-known", "start": 2, "end": 3}]
    assert read([{"start": 1, "end": 3, "text": "", "words": pieces}]) == [(1, 3, "well-known")]
    assert read({"text": "No", "words": [{"word": "No", "start": 1, "end": 2}]}) == [(1, 2, "No")]
    lines = [{"offsets": {"from": 500, "to": 900}, "text": text} for text in (" No", " [BLANK_AUDIO]")]
    assert read({"transcription": lines}) == [(0.5, 0.9, "No")]
    tokens = enumerate(["", " No", ",", " an", " al", "ibi"])
    lines = [{"offsets": {"from": 1000 * at, "to": 1000 * at + 1000}, "text": text} for at, text in tokens]
    assert read({"transcription": lines}) == [(1, 3, "No,"), (3, 4, "an"), (4, 6, "alibi")]


LONG_NAME = "Dr. Ann Lee - Penn State (she/her)"


@pytest.mark.parametrize(
    "said",
    [
        # Each subtitle is named, unless its speaker is unknown.
        [("Bo: ", "Bo"), *[("jsmith: ", "jsmith")] * 2, *[(f"{LONG_NAME}: ", LONG_NAME)] * 2, ("", "")],
        [*[("[SPEAKER_00]: ", "SPEAKER_00")] * 3, ("", ""), ("[SPEAKER_01]: ", "SPEAKER_01")],
        # Only a change of speaker is named.
        [("Bo: ", "Bo"), ("", "Bo"), ("ANN: ", "ANN"), ("", "ANN"), ("ANN: ", "ANN"), ("", "ANN")],
        [("[Music] ", ""), ("[Laughter] ", ""), ("♪\n", "")],
    ],
)
def test_no_subtitle_goes_to_another_speaker(tmp_path, said):
    cues = [Cue(at, at + 1, f"{written}Well.") for at, (written, _) in enumerate(said)]
    (tmp_path / "a.srt").write_text(subtitles("{text}", cues), "utf-8")
    expected = [("Well.", speaker) for _, speaker in said]
    assert [cue[2:] for cue in read_transcript(tmp_path / "a.srt", 12).cues] == expected


def test_a_cue_that_runs_into_its_neighbours_speech_leaves_no_word_there(segment):
    units, _ = segment("a.srt", subtitles("{text}", [Cue(1.85, 4.65, "a b c d e f g h i j")]))
    assert [text for _, _, text in units] == ["", "a b c d e f g h i j", "", ""]


def test_a_cue_where_no_speech_was_found_is_a_unit(segment):
    units, _ = segment("a.srt", subtitles("{text}", [Cue(10, 11, "I swear")]))
    assert units[-1] == (10, 11, "I swear")


def test_chinese_is_dealt_by_words_and_gains_no_spaces(segment):
    units, _ = segment("a.srt", subtitles("{text}", [Cue(3, 5.5, "我们没有拿走钱包。")]))
    assert [text for _, _, text in units[1:3]] == ["我们没有", "拿走钱包。"]


def test_a_colon_in_speech_is_no_speaker(segment):
    texts = "I told him: no.", "Look: never.", "Then he left."
    cues = [Cue(*span, text) for span, text in zip(SOUNDS, texts, strict=False)]
    units, corpus = segment("a.srt", subtitles("{text}", cues))
    assert (tuple(text for _, _, text in units[:3]), corpus.speakers) == (texts, None)


def test_lines_that_repeat_while_their_words_light_up_count_once(segment):
    cues = [Cue(3, 4, "<u>At</u> it"), Cue(4, 5.5, "At <u>it</u>"), Cue(7, 9, "At it\nagain")]
    assert [text for _, _, text in segment("a.srt", subtitles("{text}", cues))[0]] == [
        "",
        "At",
        "it",
        "again",
    ]


def test_a_murmur_within_an_answer_does_not_divide_it(segment):
    cues = [Cue(7, 9, "I was at home", "Ann"), Cue(7.8, 8.2, "Mm-hm", "Bo")]
    assert segment("a.srt", subtitles("[{speaker}]: {text}", cues), drop_speaker="Bo")[0] == [cues[0][:3]]


def test_elans_tiers_can_be_named(segment):
    units, _ = segment("a.eaf", words="translation", keep_speaker="Ann")
    assert units == [(3, 4, "Zu"), (4.5, 5.5, "Hause")]


def test_elans_notes_are_no_speech_and_its_offsets_are_added(segment, tmp_path):
    import pympi

    file = pympi.Eaf()
    file.add_linked_file("file:///C:/My%20study/a.mp4", mimetype="video/mp4", time_origin=500)
    file.add_linked_file("file:///C:/My%20study/A.wav", time_origin=2000)
    for tier, text in ("Ann", "At home"), ("Comments", "looks away"), ("ref@Bo", "story.001"):
        file.add_tier(tier)
        file.add_annotation(tier, 1000, 2000, text)
    file.to_file(tmp_path / "b.eaf")
    assert segment("b.eaf", keep_speaker="Ann")[0] == [(3, 4, "At home")]
    assert read_transcript(tmp_path / "b.eaf", 12, recording=tmp_path / "a.mp4").cues == [
        (1.5, 2.5, "At home", "Ann")
    ]
    with pytest.raises(DataError, match=r"different offsets: a\.mp4, A\.wav"):
        read_transcript(tmp_path / "b.eaf", 12, recording=tmp_path / "other.wav")


def test_a_subfolder_stays_one_speaker_whatever_its_transcripts_call_that_person(segment, tmp_path):
    folder = tmp_path / "in"
    alone = json.dumps({"segments": [SAID[1]._asdict()]})
    for name, text in (
        ("ann/1", FORMS["segments.json"]),
        ("ann/2", alone),
        ("cy/1", FORMS["segments.json"]),
    ):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / f"{name}.wav").write_bytes((tmp_path / "a.wav").read_bytes())
        (folder / f"{name}.json").write_text(text)
        (folder / f"{name}.tsv").write_text("time\tkey\n3.5\tT\n7.5\tF")
    jaxdecept.segment(folder, tmp_path / "units.csv", transcript=folder, keypresses=folder, silence_db=30)
    assert set(jaxdecept.read_corpus(tmp_path / "units.csv").speakers) == {"ann", "cy/Ann", "cy/Bo"}


@pytest.mark.parametrize(
    "cues",
    [
        [Cue(1, 5.5, "Where now? At home, all night.")],
        [Cue(0, 3.2, "Where now?"), Cue(3.2, 5.5, "At home, all night.")],
        [Cue(1, 2, "Where?"), Cue(2, 3.2, "At"), Cue(3.2, 5.5, "home, all night.")],
        [Cue(2.4, 2.8, "Where?"), Cue(2.8, 2.95, "At"), Cue(3, 4, "home,"), Cue(4.5, 5.5, "all night.")],
    ],
)
def test_a_tier_of_the_answers_gets_no_word_of_a_question(segment, tmp_path, cues):
    write_textgrid(tmp_path / "v.TextGrid", "v", [Interval(*span, "<speech>") for span in SOUNDS[1:3]], 12)
    units, _ = segment("a.srt", subtitles("{text}", cues), textgrid=tmp_path / "v.TextGrid")
    assert " ".join(text for _, _, text in units) == "At home, all night."


def test_a_tier_of_labels_takes_its_words_from_a_transcript(segment, tmp_path):
    write_textgrid(tmp_path / "v.TextGrid", "v", [Interval(3, 5.5, "lie"), Interval(7, 9, "truth")], 12)
    units, corpus = segment("zoom.vtt", textgrid=tmp_path / "v.TextGrid", drop_speaker="Bo")
    assert (units, corpus.labels.tolist()) == ([(3, 5.5, "At home, all night."), ANNS[2]], [1, 0])
    question_and_answer = subtitles("{text}", [Cue(5.6, 8.4, "Why Bo? Not me.")])
    assert segment("a.srt", question_and_answer, textgrid=tmp_path / "v.TextGrid")[0][1] == (7, 9, "Not me.")


def test_a_folder_with_all_that_whisper_writes_and_the_key_presses(segment, tmp_path, capsys):
    folder = tmp_path / "in"
    folder.mkdir()
    for name, transcript in ("p1", "p1.json"), ("p2", "p2.wav.json"):
        (folder / f"{name}.wav").write_bytes((tmp_path / "a.wav").read_bytes())
        (folder / f"{name}.csv").write_text("time,key\n3.5,T\n5,F\n7.5,F\n8.5,T")
        (folder / transcript).write_text(FORMS["segments.json"])
    for suffix in "srt", "txt", "tsv":
        (folder / f"p1.{suffix}").write_text("not read")
    command = ["segment", folder, "--transcript", folder, "--keypresses", folder, "--silence-db", 30]
    command = [*map(str, command), "--overwrite", "--out", str(tmp_path / "units.csv")]
    assert main([*command, "--drop-speaker", "Bo"]) == 0
    corpus = jaxdecept.read_corpus(tmp_path / "units.csv")
    assert (corpus.speakers, corpus.labels.tolist()) == (("p1",) * 3 + ("p2",) * 3, [0, 1, 0] * 2)
    assert main(command) == 0
    assert "--drop-speaker" in capsys.readouterr().err
    assert set(jaxdecept.read_corpus(tmp_path / "units.csv").speakers) == {
        "p1/Ann",
        "p1/Bo",
        "p2/Ann",
        "p2/Bo",
    }


@pytest.mark.parametrize(
    ("name", "text", "options", "message"),
    [
        ("zoom.vtt", None, {"keep_speaker": "Anne"}, "Its speakers are: 'Bo', 'Ann'"),
        ("zoom.vtt", None, {"drop_speaker": ["Bo", "Ann"]}, "leaves nobody"),
        ("zoom.vtt", None, {"speaker": "p1"}, "--keep-speaker"),
        ("zoom.vtt", None, {"transcribe": True}, "Choose one"),
        ("zoom.vtt", None, {"model": "small"}, "Add --transcribe"),
        ("a.eaf", None, {"words": "speech"}, "Bo-speech, Ann-speech"),
        ("b.eaf", "<ANNOTATION_DOCUMENT>\n<TIER>", {}, "line 2"),
        ("a.srt", subtitles("{text}"), {"drop_speaker": "Bo"}, "names no speakers"),
        ("a.srt", subtitles("{text}").replace("00:00:07,000", "00:07"), {}, "line 9"),
        ("a.srt", subtitles("{text}", [Cue(30, 31, "Late")]), {}, "recording ends at 12 s"),
        ("a.srt", subtitles("{text}", [Cue(3, 2, "Back")]), {}, "Correct its times"),
        ("a.srt", subtitles("[music]"), {}, "holds no words"),
        ("a.json", '{"text": "No"}', {}, "no times"),
        ("a.json", '{"segments": [{"start": "soon"}]}', {}, r"segments\[0\].start"),
        ("a.txt", "No", {}, r"\.srt"),
    ],
)
def test_unusable_transcripts_are_refused(segment, tmp_path, name, text, options, message):
    with pytest.raises(JaxdeceptError, match=message):
        segment(name, text, **options)
    assert not (tmp_path / "units.csv").exists()


def test_a_transcript_is_never_replaced(segment, tmp_path):
    (tmp_path / "units.csv").symlink_to(tmp_path / "a.eaf")
    with pytest.raises(DataError, match="replace the input"):
        segment("a.eaf")


TIMES = st.integers(0, 400).map(lambda step: step / 20)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.sets(TIMES, max_size=12), st.lists(st.tuples(TIMES, TIMES, st.integers(1, 5)), min_size=1, max_size=6)
)
def test_no_word_is_lost_or_changes_its_speaker_and_units_never_overlap(edges, drawn):
    cues = [
        Cue(
            *sorted(times),
            " ".join(f"{'AB'[number % 2]}{number}.{at}" for at in range(count)),
            "AB"[number % 2],
        )
        for number, (*times, count) in enumerate(drawn)
    ]
    spans = np.array(sorted(edges)[: len(edges) // 2 * 2]).reshape(-1, 2)
    spans = dealing.with_unheard_words(spans, sorted(cues), 0.05, 20)
    words = dealing.timed_words(spans, sorted(cues))
    assert dealing.within_reach(spans, words).all()
    turns = dealing.turns_of(spans, words, cues)
    dealt = [(word, turn.speaker) for turn in turns for word in turn.text.split()]
    assert sorted(dealt) == sorted((word, cue.speaker) for cue in cues for word in cue.text.split())
    times = np.array([(turn.start, turn.end) for turn in turns])
    assert (np.diff(times) > 0).all() and (np.diff(times.ravel()) >= 0).all()
