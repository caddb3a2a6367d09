"""Fuzzes the frame and value decoders with atheris: `python -m tests.fuzz SECONDS`. An input that fails is saved."""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["agentstream", "agentstream_rpc"]):
    from tests.fuzz.targets import feed, seeds

with tempfile.TemporaryDirectory() as corpus:
    for number, seed in enumerate(seeds()):
        Path(corpus, str(number)).write_bytes(seed)
    options = [
        f"-max_total_time={sys.argv[1]}",
        "-rss_limit_mb=512",
        "-malloc_limit_mb=64",
        "-timeout=20",
        "-verbosity=0",
    ]
    atheris.Setup([sys.argv[0], corpus, *options, "-print_final_stats=1"], feed)
    atheris.Fuzz()
