"""Checks of each field of a backend's `MtimeSemantics`. They wait, since the store's clock is not ours."""

import os
import time

from mefpub.backend import MtimeClock, StampedAt, Visibility
from mefpub.testing.interference import Stall, Wire, host_clock_behind, host_zone, with_midpoint
from mefpub.testing.trial import LARGE, MEF, META, Trial, mefs, noise, require

_LONG_AGO = 1681538341
# Far more than a write takes, and far less than any zone's offset.
_CLEARLY = 30


def _error_of_a_write(trial: Trial, name: str) -> float:
    """Seconds by which a new file's mtime is off, beyond what resolution and skew explain."""
    before = time.time()
    trial.ours.put(name)
    after, mtime = time.time(), trial.ours.mtime(name)
    earliest, latest = before - trial.semantics.resolution - trial.place.skew, after + trial.place.skew
    return mtime - min(max(mtime, earliest), latest)


class MtimeChecks:
    def test_mtime_field(self, trial: Trial) -> None:
        error = _error_of_a_write(trial, META)
        require(
            abs(error) < _CLEARLY,
            f"A new file's mtime is {error:+.0f} s off. Check MtimeSemantics.field, its unit and its zone. "
            "If the store's clock really differs, give the Place a skew.",
        )

    def test_mtime_follows_an_operator(self, trial: Trial) -> None:
        if trial.place.set_mtime is None:
            trial.skip("the Place has no set_mtime")
        trial.ours.put(META)
        trial.place.set_mtime(META, _LONG_AGO + 0.75)
        for method, info in (("stat", trial.ours.info(META)), ("scan", trial.ours.scan()[0])):
            early = _LONG_AGO + 0.75 - info.mtime_ns / 1e9
            require(
                -1e-6 <= early <= trial.semantics.resolution + 1e-6,
                f"A file was re-dated to {_LONG_AGO}.75, but {method}() gives {info.mtime_ns / 1e9}. "
                "MtimeSemantics.field must be the exact time that an operator can set, truncated.",
            )

    def test_mtime_ignores_the_zone_of_this_host(self, trial: Trial) -> None:
        trial.ours.put(META)
        seen = set()
        for zone in ("UTC0", "EAST-5:45"):
            with host_zone(zone):
                seen |= {trial.ours.info(META).mtime, trial.ours.scan()[0].mtime}
        require(
            len(seen) == 1,
            f"One file has the mtimes {sorted(seen)}, by stat() and scan() in two local zones. Read the "
            "store's time as UTC, the same way in both.",
        )

    def test_mtime_clock(self, trial: Trial) -> None:
        trial.needs(trial.semantics.clock is not MtimeClock.HOST, "a clock other than MtimeClock.HOST")
        behind = round(2 * _CLEARLY + trial.semantics.resolution + trial.place.skew)
        with host_clock_behind(behind):
            trial.connect().put(META)
        error = time.time() - trial.ours.mtime(META)
        require(
            error < behind - 1,
            "The mtime followed this host's clock when that was set back. Let the store stamp the file, "
            "or declare MtimeClock.HOST.",
        )

    def test_mtime_resolution(self, trial: Trial) -> None:
        errors = []
        for name in mefs(8):
            errors.append(_error_of_a_write(trial, name))
            time.sleep(min(trial.semantics.resolution, 1) / 8)
        # One stray is let go: a kernel's coarse clock can fall behind for a moment.
        errors.sort()
        require(
            errors[1] >= 0,
            f"Mtimes are up to {-errors[0]:.6f} s earlier than the declared resolution allows. "
            "Declare a coarser MtimeSemantics.resolution.",
        )
        require(
            errors[-2] <= 0, f"Mtimes are up to {errors[-1]:.6f} s after the write. Truncate, never round."
        )

    def test_mtime_stamped_at(self, trial: Trial) -> None:
        stamped_at = trial.semantics.stamped_at
        # The start is the earliest that a store can stamp, so that claim needs no slow upload.
        stall = Stall(0 if stamped_at is StampedAt.UPLOAD_START else trial.tick)
        ours, began = trial.connect(drained=True), time.time()
        upload = with_midpoint(ours.upload(MEF, trial.file(noise(LARGE)), once=True), stall)
        with Wire(LARGE // 2, stall).tapped():
            ours.all("commit", ours.all("stage", [upload]))
        earliest = began if stamped_at is StampedAt.UPLOAD_START else stall.ended or began
        early = earliest - trial.semantics.resolution - trial.place.skew - ours.mtime(MEF)
        require(
            early < 0.05,
            f"The mtime of a slow upload is {early:.2f} s too early for {stamped_at}. Declare "
            "StampedAt.UPLOAD_START if the store stamps a file when its upload begins.",
        )

    def test_mtime_kept_by_rename(self, trial: Trial) -> None:
        trial.needs(trial.semantics.kept_by_rename, "kept_by_rename")
        ours, advice = trial.ours, "Declare kept_by_rename=False."
        require(trial.visibility is Visibility.RENAME, f"Visibility.PUT has no rename. {advice}")
        staged = ours.stage(META, b"content")
        before = ours.info(staged.token or "").mtime_ns
        require(staged.mtime_ns in (None, before), "Staged.mtime_ns must be None, or what stat() gives")
        time.sleep(trial.tick)
        ours.all("commit", [staged])
        require(ours.info(META).mtime_ns == before, f"The commit's rename changed the mtime. {advice}")

    def test_mtime_of_the_source_is_not_carried_over(self, trial: Trial) -> None:
        source = trial.file(b"content")
        os.utime(source, (_LONG_AGO, _LONG_AGO))
        trial.ours.put(MEF, source)
        require(
            trial.ours.mtime(MEF) > _LONG_AGO + 86400,
            "The file has its source's mtime, which would put it in an old report. Do not preserve times.",
        )
