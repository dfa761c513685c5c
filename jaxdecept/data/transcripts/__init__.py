"""Transcripts that people already have: subtitles, Whisper's JSON and ELAN files."""
