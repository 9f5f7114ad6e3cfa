"""Which files a model can be shown as images."""

MAX_IMAGES = 10
MAX_IMAGE_BYTES = 3_000_000
"""For all the images of one result. In base64 they take a third more."""
# A model's API refuses an image that is not one.
_TYPES = {"iVBORw0KGgo": "image/png", "/9j/": "image/jpeg", "R0lGOD": "image/gif"}


def image_type(encoded: str) -> str | None:
    """The media type of a file that is `encoded` in base64, by how it begins."""
    return next((kind for start, kind in _TYPES.items() if encoded.startswith(start)), None)
