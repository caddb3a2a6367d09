"""Manifest in, source out. This package imports nothing of the SDK, and only the command line imports it."""

from agentstream_codegen._emitters import LANGUAGES, Options, generate
from agentstream_codegen._errors import CodegenError
from agentstream_codegen._model import Manifest
from agentstream_codegen._output import stale_files, write_files
from agentstream_codegen._parse import parse_manifest

__all__ = [
    "LANGUAGES",
    "CodegenError",
    "Manifest",
    "Options",
    "generate",
    "parse_manifest",
    "stale_files",
    "write_files",
]
