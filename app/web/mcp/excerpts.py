"""Shortens a text to what a model's context can take."""

import msgspec


def excerpt(text: str, most_bytes: int, advice: str = "") -> str:
    """`text`, or its head and tail, within about `most_bytes` as JSON."""
    kept = min(len(text), most_bytes)
    while True:
        head, tail = text[: kept // 2], text[len(text) - (kept + 1) // 2 :]
        if len(msgspec.json.encode(head + tail)) <= most_bytes:
            break
        kept = kept * 9 // 10
    if kept == len(text):
        return text
    return f"{head}\n[{len(text) - kept} characters left out{advice and '; '}{advice}]\n{tail}"
