"""Tollbox: run code in a fresh sandbox, paid per call through x402."""

from tollbox import __version__

VERSION = __version__
