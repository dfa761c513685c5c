"""Words for recordings, from faster-whisper."""
