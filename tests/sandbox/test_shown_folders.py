"""The server's data is never in a folder that programs can see."""

import pytest

from app.server import wiring
from app.settings import SettingsError, read_settings
from harness.services import variables


@pytest.mark.parametrize("is_link", [False, True])
@pytest.mark.parametrize("folder", ["{runtime}/data", "/usr/share/tollbox"])
def test_a_data_folder_that_programs_would_see_is_refused(tmp_path, folder, is_link):
    data = folder.format(runtime=read_settings().runtime_dir)
    (tmp_path / "link").symlink_to(data)
    given = variables(backend="native", data_dir=tmp_path / "link" if is_link else data)

    with pytest.raises(SettingsError, match="TOLLBOX_DATA_DIR"):
        wiring.isolation(read_settings(given), for_strangers=False)
