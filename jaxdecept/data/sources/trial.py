"""Real-life Trial (Pérez-Rosas, Abouelenien, Mihalcea and Burzo 2015): courtroom clips with transcripts."""

import re

from jaxdecept.data.tables.archives import Archive
from jaxdecept.data.tables.reading import Table
from jaxdecept.errors import DataError

_FILE = re.compile(
    r"(?:^|/)(?P<kind>Clips|Transcription)/(?P<label>Deceptive|Truthful)/(?P<id>trial_(?:lie|truth)_\d+)\.\w+$"
)


def read(archive: Archive) -> Table | None:
    matches = [match for name in archive.names if (match := _FILE.search(name))]
    if not matches:
        return None
    clips = {match["id"]: match for match in matches if match["kind"] == "Clips"}
    transcripts = {match["id"]: match for match in matches if match["kind"] == "Transcription"}
    if clips and transcripts and (odd := sorted(clips.keys() ^ transcripts.keys())):
        raise DataError(
            f"{archive.path} lacks the clip or the transcript of {', '.join(odd)}. Fetch it again."
        )
    folder = archive.folder() if clips else None
    records = []
    for name, match in (clips or transcripts).items():
        record = {"id": name, "label": match["label"]}
        if folder:
            record["audio"] = str(folder / match.string)
        if transcripts:
            record["text"] = archive.text(transcripts[name].string)
        records.append(record)
    return Table.of(str(archive.path), records, hides_speakers=True)
