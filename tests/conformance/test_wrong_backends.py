"""The suite can fail: it tells each wrong backend what to fix."""

import os
from contextlib import suppress

import pytest

from conformance.wrong_backends import (
    DOWN,
    NOTICED,
    WRONG,
    CutsAtTheFragment,
    Honest,
    HonestPut,
    NeverOverwrites,
)
from mefpub import testing
from mefpub.backend import (
    Abilities,
    MtimeSemantics,
    hookimpl,
)
from mefpub.testing.trial import Trial


class Outage:
    def __enter__(self):
        DOWN.add(True)

    def __exit__(self, *error):
        DOWN.clear()


class Announcing(Trial):
    def watch(self, work, look):
        def announce():
            try:
                look()
            except pytest.fail.Exception:
                NOTICED.set()
                raise

        NOTICED.clear()
        super().watch(work, announce)


def run(check, arguments, backend, tmp_path, **more):
    class Plugin:
        @hookimpl
        def mefpub_backends(self):
            return [backend]

    folder = tmp_path / backend.__name__ / "target"
    folder.mkdir(parents=True)
    place = testing.Place(
        f"trial://{folder}",
        plugins=[Plugin()],
        set_mtime=lambda name, mtime: os.utime(folder / name, (mtime, mtime)),
        outage=Outage,
        wrong_login=testing.Place(f"trial://mef:wrong@{folder}"),
        **more,
    )
    trial = Announcing(place, folder.parent, f"test_{check}")
    try:
        getattr(testing.BackendConformance(), f"test_{check}")(trial, **arguments)
    finally:
        trial.close()


@pytest.mark.parametrize(("backend", "check", "arguments", "advice"), WRONG)
def test_a_wrong_backend_is_told_what_to_fix(backend, check, arguments, advice, tmp_path):
    # The same check lets the backend pass without its fault, or does not apply to it.
    with suppress(pytest.skip.Exception):
        run(check, arguments, HonestPut if issubclass(backend, HonestPut) else Honest, tmp_path)
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception), match=advice):
        run(check, arguments, backend, tmp_path)


def test_every_declaration_has_a_wrong_backend():
    advice = " ".join(f"{case.values[1]} {case.values[3]}" for case in WRONG)
    declarations = [*MtimeSemantics.__annotations__, *Abilities.__annotations__, "Visibility"]
    # `redate` is a hint for people, and `lingering_uploads` shows only when the store itself crashes.
    assert [name for name in declarations if name not in advice] == ["redate", "lingering_uploads"]


def test_a_store_that_heeds_overwrite_earns_both_abilities(tmp_path):
    class Heeding(NeverOverwrites):
        abilities = Abilities(exclusive_create=True, rename_replaces=True)

        def rename(self, source, destination, *, overwrite):
            if overwrite:
                os.replace(source, destination)
            else:
                super().rename(source, destination, overwrite=False)

    for check in ("exclusive_create", "replace"):
        run(check, {}, Heeding, tmp_path / check)


def test_a_reserved_character_skips_only_its_names(tmp_path):
    check = "odd_names_are_taken_literally"
    with pytest.raises(pytest.skip.Exception, match=f"test_{check}: 'a#b' has"):
        run(check, {"name": "a#b"}, CutsAtTheFragment, tmp_path / "1", reserved_characters="#?")
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception), match="Quote names"):
        run(check, {"name": "a#b"}, CutsAtTheFragment, tmp_path / "2", reserved_characters="?")


def test_a_skip_names_its_test(pytester):
    pytester.makepyfile(
        """
        import pytest
        from mefpub.testing import BackendConformance, Place

        class TestMine(BackendConformance):
            @pytest.fixture
            def place(self, tmp_path):
                return Place(str(tmp_path))
        """
    )
    result = pytester.runpytest_inprocess("-rs", "-k", "test_staged_uploads")
    result.stdout.fnmatch_lines(["SKIPPED*test_staged_uploads: only for a backend that declares*"])


def test_a_suite_without_a_place_says_so(pytester):
    pytester.makepyfile(
        "from mefpub.testing import BackendConformance\nclass TestMine(BackendConformance): pass"
    )
    result = pytester.runpytest_inprocess("-k", "test_folders")
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines(["*TestMine needs a fixture `place`*"])
