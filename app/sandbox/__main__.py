"""Builds the runtime for the service's image: python -m app.sandbox FOLDER LANGUAGES

Unlike `tollbox setup`, it needs little but this package, so its layer outlasts other changes.
"""

import sys
from pathlib import Path

from msgspec.structs import replace

from app.sandbox import languages, runtime
from app.sandbox.packages import Packages

if __name__ == "__main__":
    packages = replace(Packages.read(None), added=languages.select(sys.argv[2]))
    runtime.build_folder(Path(sys.argv[1]), packages, print, for_image=True)
