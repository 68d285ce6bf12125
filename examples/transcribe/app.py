import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from whisper import SAMPLE_RATE, WINDOW, Whisper


@dataclass
class Transcript:
    text: str
    language: str
    seconds: float


class Transcriber:
    """Writes down the speech in an audio file of any format that ffmpeg reads."""

    def __init__(self, model: str = "openai/whisper-tiny"):
        self.whisper = Whisper(model)

    def __call__(self, audio: Path) -> Transcript:
        samples = decode(audio)
        windows = (samples[start : start + WINDOW] for start in range(0, len(samples), WINDOW))
        languages, texts = zip(*map(self.whisper.transcribe, windows), strict=True)
        return Transcript("".join(texts).strip(), languages[0], round(len(samples) / SAMPLE_RATE, 1))


def decode(audio: Path) -> np.ndarray:
    command = ["ffmpeg", "-v", "error", "-i", audio, "-ac", "1", "-ar", str(SAMPLE_RATE), "-f", "f32le", "-"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode or not done.stdout:
        raise ValueError(f"ffmpeg found no audio in the file. {done.stderr.decode(errors='replace')}")
    return np.frombuffer(done.stdout, np.float32)
