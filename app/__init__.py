"""Tollbox: run code in a fresh sandbox, paid per call through x402."""

from importlib.metadata import version

VERSION = version("tollbox")
