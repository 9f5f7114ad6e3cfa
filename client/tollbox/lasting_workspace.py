"""The workspace of `tollbox mcp`: bought when it is first needed, and extended as it is used."""

import itertools
import os
import threading
from contextlib import ExitStack, suppress

from tollbox import credentials, saved
from tollbox.client import Client
from tollbox.errors import TollboxError
from tollbox.workspace import Workspace


class LastingWorkspace:
    """A later bridge goes on with it, so its files and its paid time outlast the host's restart.
    Bridges that run side by side each have their own."""

    def __init__(self, client: Client) -> None:
        self._client, self._turn, self._held = client, threading.Lock(), ExitStack()
        self._workspace: Workspace | None = None
        folder = saved.make_folder(credentials.saved_for(client.url, "bridges"))
        for number in itertools.count():
            if saved.lock(self._held.enter_context((folder / f"{number}.lock").open("a"))):
                break
        self._id_file = folder / str(number)

    def ready_for(self, seconds: float) -> Workspace:
        """With that much running time, as far as one extension and the budget go."""
        with self._turn:
            workspace, left = self._earlier() or self._bought()
            self._workspace = workspace
            if left < seconds:
                try:
                    self._client.extend(workspace)
                except TollboxError:
                    if not left:
                        raise
            return workspace

    def close(self) -> None:
        """Stops its clock."""
        with self._held, suppress(TollboxError):
            if self._workspace:
                self._workspace.stop()

    def _earlier(self) -> tuple[Workspace, float] | None:
        name = saved.read(self._id_file)
        if not (url := name and saved.read(credentials.workspace_file(self._client.url, name))):
            return None
        workspace = self._client.workspace(url)
        try:
            return workspace, workspace.status().seconds_left
        except TollboxError as error:
            if error.status != 404:
                raise
            return None

    def _bought(self) -> tuple[Workspace, float]:
        status = (workspace := self._client.buy_workspace(installs=True)).status()
        file = credentials.workspace_file(self._client.url, status.workspace_id)
        saved.write(file, workspace.url)
        os.utime(file, (0, 0))  # The commands' default stays the one that the user bought.
        saved.write(self._id_file, status.workspace_id)
        return workspace, status.seconds_left
