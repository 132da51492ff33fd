"""What a standby on a shared state directory can tell of the instance that has it."""

from collections.abc import Sequence

from mefpub.config.settings import Config
from mefpub.errors import MefpubError
from mefpub.ledger.state import StateFolder
from mefpub.service.monitor_tasks import Waits
from mefpub.service.tasks import Task
from mefpub.status.api import read_status
from mefpub.storage.target import Target
from mefpub.system.clock import Clock


class StandbyTask(Task):
    """Fails if the other instance leaves this one's work undone, as one with other settings would."""

    def __init__(self, config: Config, targets: Sequence[Target], clock: Clock) -> None:
        super().__init__("stand by", clock)
        self._config, self._targets = config, targets
        self._waits = Waits(config, clock)
        self._due = clock.monotonic() + config.service.rescan

    def step(self) -> float:
        if self._targets and self.clock.monotonic() >= self._due:
            try:
                self.note_trouble(self._undone())
            except MefpubError as error:
                self.note_trouble(str(error))
            self._due = self.clock.monotonic() + self._config.service.rescan
        return self._due - self.clock.monotonic()

    def _undone(self) -> str | None:
        state = StateFolder.of(self._config)
        stalled = {each.target for each in self._waits.stalled(read_status(self._config, self._targets))}
        names = [t.name for t in self._targets if t.name in stalled or not state.ledger(t).exists()]
        if not names:
            return None
        return (
            f"the publisher that has the state directory {state.path} does not deliver this one's MEFs to "
            f"{', '.join(names)}; see `mefpub status`, and give each its own `state` if their settings differ"
        )
