"""The class that a backend's tests extend."""

from collections.abc import Iterator

import pytest

from mefpub.testing.commits import CommitChecks
from mefpub.testing.delivery import DeliveryChecks
from mefpub.testing.files import FileChecks
from mefpub.testing.job import JobChecks
from mefpub.testing.mtimes import MtimeChecks
from mefpub.testing.place import Place
from mefpub.testing.trial import Trial, fail


class BackendConformance(FileChecks, CommitChecks, DeliveryChecks, MtimeChecks, JobChecks):
    """Every promise that the core needs from a backend, as pytest tests.

    Extend it under a name that begins with `Test`, and override the fixture `place`. The backend's
    declarations select the tests that apply.
    """

    @pytest.fixture
    def place(self) -> Place:
        """An empty target, new for each test."""
        fail(f"{type(self).__name__} needs a fixture `place` that returns a mefpub.testing.Place")

    @pytest.fixture
    def trial(
        self, place: Place, tmp_path_factory: pytest.TempPathFactory, request: pytest.FixtureRequest
    ) -> Iterator[Trial]:
        trial = Trial(place, tmp_path_factory.mktemp("conformance"), request.function.__name__)
        yield trial
        trial.close()
