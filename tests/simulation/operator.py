"""An operator who knows only what mefpub prints, and what the consumer answers."""

import re

from faults.paths import mef_at
from simulation.node import TARGET
from simulation.oracle import events_of

_COMMAND = re.compile(r"`mefpub ([^`]*)`")
_MOVE_AWAY = re.compile("move the spool's away|move it out of the spool")
_OVERLAPPED = re.compile(r"it overlaps (mef_[\w.]+gz)")
_DONE_IS_TAKEN = re.compile(r"its done file \S+ the name is taken;.* --delivered (\S+)")
_WAIT = re.compile("end that first|each pass tries again|once the consumer confirms it")


def _is_overlap(finding):
    return finding.kind == "held" and "to send it whole" in finding.message


class Operator:
    def __init__(self, world, dice):
        self._world, self._dice = world, dice
        self.requests = {}
        """The MEFs that the consumer wants again, each with the reason once its resend has begun."""
        self.advice_taken = set()
        self.accepted_conflicts = set()
        """The target's copy has counted as the delivered one, so the spool's is to stay."""
        self.accepted_parts = set()
        """MEFs that never came whole. Each rejection that was accepted counts as a receipt."""
        self.is_stuck = False
        """Nothing else has helped, so a MEF is also said to be lacking if some of its events have come."""
        self._has_file, self._has_events = world.witness.has_file, world.witness.has_events

    def attend(self, node):
        """Read the status of a node whose last pass finished, and deal with the most urgent thing in it."""
        status = node.status().wait().result
        if status is None:
            return
        self._fix_spool(node, status.findings)
        self._make_room(status.error or "")
        urgent = (self._doubts, self._conflicts, self._unproved, self._held, self._overlaps, self._gaps)
        for deal_with in (*urgent, self._done_files, self._loaded_twice, self._rejected_parts, self._resends):
            if command := deal_with(node, status):
                findings = getattr(command.wait().result, "findings", ())
                self._fix_spool(node, findings)
                if any("once more, on this machine" in finding.message for finding in findings):
                    self._resends(node, status)
                return

    def _fix_spool(self, node, findings):
        for finding in findings:
            if finding.kind == "damaged" or "put a copy there" in finding.message:
                self._world.engine.write(node.spool, finding.file)
            elif _MOVE_AWAY.search(finding.message) and all(self._has_events(finding.file)):
                (node.spool / finding.file).unlink(missing_ok=True)

    def _make_room(self, error):
        """Direct uploads can take the lease's room, and this consumer takes none without its done file."""
        world = self._world
        if "cannot write .mefpub-lease: No space" in error and world.waits and world.witness.allows_parts:
            world.note("the operator makes room")
            world.store.capacity *= 2

    def _doubts(self, node, status):
        doubts = [finding for finding in status.findings if finding.kind in ("in-doubt", "committing")]
        answers, asked = {}, set()
        for finding in doubts:
            if self._has_file(finding.file):
                answers[finding] = "delivered"
            elif self._is_lacking(finding.file) and asked.isdisjoint(events_of(finding.file)):
                # Of two files for the same GTCs, one is enough.
                asked.update(events_of(finding.file))
                answers[finding] = "resend"
                # Elsewhere it is left for mefpub to remove. Here it may have taken the lease's room.
                if "discard the part" in finding.message and self._world.setup.store == "full disk":
                    self._discard_parts(finding.file)
        under_other_names = [finding for finding in doubts if all(self._has_events(finding.file))]
        for finding in () if answers else under_other_names:
            if "drop the events that it gets twice" in finding.message:
                self._world.witness.drop_repeats_of(finding.file)
                answers[finding] = "resend"
            else:
                answers[finding] = "delivered"
        return self._decide(node, answers)

    def _is_lacking(self, name):
        """Where the engine fails over, the setting must keep the rest of its events from coming twice."""
        oracle = self._world.witness
        if self.is_stuck and not all(self._has_events(name)):
            return True
        is_new = not oracle.has_gtcs(name) if self._world.overlaps else not any(self._has_events(name))
        return is_new or name in oracle.awaited_again

    def _conflicts(self, node, status):
        """Another publisher's ciphertext of the same MEF, or a part of a direct upload."""
        answers, is_encrypted = {}, self._world.witness.is_encrypted
        for finding in status.findings:
            is_conflict = finding.kind == "conflict" and "both copies" in finding.message
            if is_conflict and (self._discard_parts(finding.file) or is_encrypted):
                answers[finding] = "delivered" if self._has_file(finding.file) else "resend"
        self.accepted_conflicts.update(each.file for each, word in answers.items() if word == "delivered")
        return self._decide(node, answers)

    def _discard_parts(self, name):
        parts = sorted(path for path in self._world.witness.parts if mef_at(path) == name)
        for path in parts:
            self._world.take(path)
        return parts

    def _unproved(self, node, status):
        if any(self.requests.values()) or not (status.inferred or status.unconfirmed):
            return None
        listing = node.decide(release=True, dry_run=True).wait()
        if not listing.succeeded:
            return listing
        lacking = [
            name
            for name in sorted(listing.result.released)
            if not all(self._has_events(name)) or name in self._world.witness.awaited_again
        ]
        if not lacking:
            return node.decide(release=True)
        resend = [name for name in lacking if self._is_lacking(name)]
        return node.decide(resend=resend) if resend else None

    def _held(self, node, status):
        answers = {}
        for finding in status.findings:
            if finding.kind == "held" and "generate" in _COMMAND.findall(finding.message):
                # The service does that by itself.
                return None if node.service else node.generate(flush=True)
            elif finding.kind == "held" and not _is_overlap(finding) and all(self._has_events(finding.file)):
                answers[finding] = "delivered"
        return self._decide(node, answers)

    def _overlaps(self, node, status):
        """The first advice that each finding gives, or under "hold" either of the two."""
        world = self._world
        for finding in (each for each in status.findings if _is_overlap(each)):
            message, other = finding.message, _OVERLAPPED.search(finding.message)
            self.advice_taken.add((node.name, message))
            if 'set overlaps = "trim"' in message and (world.overlaps == "trim" or self._dice.random() < 0.2):
                return world.start_trimming()
            if "put one in the spool" in message:
                world.engine.write(node.spool, other[1])
            elif "once the consumer confirms it" in message and self._has_file(other[1]):
                world.engine.write(node.spool, other[1])
                return node.decide(delivered=[other[1]])
            elif all(self._has_events(finding.file)) and f"--delivered {finding.file}" in message:
                return self._decide(node, {finding: "delivered"})
            elif not _WAIT.search(message):
                world.witness.drop_repeats_of(finding.file)
                return self._decide(node, {finding: "resend"})
        return None

    def _done_files(self, node, status):
        """A drop box does not show whether the done file that is in the way is whole."""
        oracle, found = self._world.witness, _DONE_IS_TAKEN.search(status.error or "")
        has_it = found and self._has_file(found[1]) and found[1] not in oracle.owed
        return node.decide(delivered=[found[1]]) if has_it and self._world.store.denies_looks else None

    def _loaded_twice(self, node, status):
        names = [finding.file for finding in status.findings if finding.kind == "loaded-twice"]
        if false := [name for name in names if self._world.consumer.loads[name] < 2]:
            self._world.witness.broken.append(f"untrue finding: {false[0]} was not loaded twice")
        if names and (command := node.accept(names).wait()).succeeded:
            self._world.witness.accepted.update(names)
        return command if names else None

    def _rejected_parts(self, node, status):
        """The consumer rejected a part of a direct upload, whose events then came under other names."""
        oracle = self._world.witness
        unknown = {finding.file for finding in status.findings if finding.kind == "unknown-file"}
        parts = sorted(unknown & oracle.cut_off - oracle.received)
        names = [name for name in parts if all(self._has_events(name))]
        if names and (command := node.accept(names).wait()).succeeded:
            self.accepted_parts.update(names)
        return command if names else None

    def _resends(self, node, status):
        """One at a time, and the same command again until it says that the MEF was sent."""
        world = self._world
        for finding in status.findings:
            if finding.kind == "rejected" and finding.file in world.consumer.rejected and world.drained:
                self.requests.setdefault(finding.file)
        if not self.requests:
            return None
        name, reason = next(iter(self.requests.items()))
        if reason is None:
            is_untaken = any(mef_at(path) == name for path in world.witness.files)
            if is_untaken or name not in {listed for _, listed in world.witness.reported}:
                return None
            self.requests[name] = reason = f"request {len(world.witness.resent) + 1}"
            world.witness.awaited_again.add(name)
        command = node.resend(name, reason).wait()
        if command.succeeded and any(each.kind == "no-copy" for each in command.result.findings):
            world.engine.write(node.spool, name)
            command = node.resend(name, reason).wait()
        if command.succeeded and any(mef.state.startswith("sent") for mef in command.result.mefs):
            del self.requests[name]
        return command

    def _gaps(self, node, status):
        return node.repair(pausing=False) if status.gaps else None

    def _decide(self, node, answers):
        words = {}
        for finding, word in answers.items():
            if f"recover --{word} {finding.file} {TARGET}" not in _COMMAND.findall(finding.message):
                self._world.witness.broken.append(f"stuck: no advice to run --{word} in: {finding}")
            words.setdefault(word, []).append(finding.file)
        return node.decide(**words) if words else None
