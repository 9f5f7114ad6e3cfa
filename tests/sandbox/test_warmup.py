"""After the start's warm-up, importing a common library reads no file of it from the disk."""

import mmap
import os
import subprocess
from pathlib import Path

import pytest

from app.sandbox.backends.native import Native
from app.sandbox.pool import Pool
from app.sandbox.runtime import LIBRARY_FILES
from app.sandbox.warmup import read_libraries
from tests.support.sandboxes import open_runner

FILES_THAT_IMPORTS_USE = """
    import json, sys
    import matplotlib.pyplot, numpy, pandas
    used = [getattr(module, "__cached__", None) for module in list(sys.modules.values())]
    used += [line.split()[-1] for line in open("/proc/self/maps") if ".so" in line]
    print(json.dumps([path for path in used if path and "site-packages" in path]))
"""


@pytest.mark.root
async def test_the_list_has_what_imports_use_and_not_the_whole_runtime(isolation):
    listed = set((isolation.home / LIBRARY_FILES).read_text().splitlines())
    async with open_runner(isolation) as runner:
        used = await runner.saw(FILES_THAT_IMPORTS_USE, args=("so that nothing is preloaded",))

    assert len(used) > 500
    assert [path for path in used if path not in listed and "tollbox_show" not in path] == []
    assert len(listed) < len(list((isolation.home / "python").rglob("*.pyc"))) / 2


@pytest.mark.root
async def test_listed_files_are_in_the_page_cache_afterwards(tmp_path):
    library = tmp_path / "library.so"
    with library.open("wb") as file:
        file.write(os.urandom(4096 * mmap.PAGESIZE))
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    (tmp_path / LIBRARY_FILES).write_text(f"{tmp_path}/removed.so\n{library}")

    def cached_pages():
        return int(subprocess.check_output(["fincore", "--noheadings", "-o", "PAGES", library]))

    assert cached_pages() == 0
    await read_libraries(Pool(Native(Path(tmp_path)), 0))
    assert cached_pages() == 4096
