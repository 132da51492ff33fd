"""An operator who knows only what mefpub prints, and what the consumer answers."""

import re

from faults.paths import mef_at
from simulation.node import TARGET
from simulation.oracle import events_of

_COMMAND = re.compile(r"`mefpub ([^`]*)`")
_MOVE_AWAY = re.compile("move the spool's away|move it out of the spool")


class Operator:
    def __init__(self, world):
        self._world = world
        self._has_file, self._has_events = world.witness.has_file, world.witness.has_events

    def attend(self, node):
        """Read the status of a node whose last pass finished, and deal with the most urgent thing in it."""
        status = node.status().wait().result
        if status is None:
            return
        self._fix_spool(node, status.findings)
        for deal_with in (self._doubts, self._conflicts, self._unproved, self._held, self._gaps):
            if command := deal_with(node, status):
                self._fix_spool(node, getattr(command.wait().result, "findings", ()))
                return

    def _fix_spool(self, node, findings):
        for finding in findings:
            if finding.kind == "damaged":
                self._world.engine.write(node.spool, finding.file)
            elif _MOVE_AWAY.search(finding.message) and all(self._has_events(finding.file)):
                (node.spool / finding.file).unlink(missing_ok=True)

    def _doubts(self, node, status):
        doubts = [finding for finding in status.findings if finding.kind in ("in-doubt", "committing")]
        answers, asked = {}, set()
        for finding in doubts:
            if self._has_file(finding.file):
                answers[finding] = "delivered"
            elif not any(self._has_events(finding.file)) and asked.isdisjoint(events_of(finding.file)):
                # Of two files for the same GTCs, one is enough.
                asked.update(events_of(finding.file))
                answers[finding] = "resend"
                # Elsewhere it is left for mefpub to remove. Here it may have taken the lease's room.
                if "discard the part" in finding.message and self._world.setup.store == "full disk":
                    self._discard_parts(finding.file)
        under_other_names = (finding for finding in doubts if all(self._has_events(finding.file)))
        return self._decide(node, answers or dict.fromkeys(under_other_names, "delivered"))

    def _conflicts(self, node, status):
        """Another publisher's ciphertext of the same MEF, or a part of a direct upload."""
        answers, is_encrypted = {}, any(suffix for _, suffix in self._world.witness.places)
        for finding in status.findings:
            is_conflict = finding.kind == "conflict" and "both copies" in finding.message
            if is_conflict and (self._discard_parts(finding.file) or is_encrypted):
                answers[finding] = "delivered" if self._has_file(finding.file) else "resend"
        return self._decide(node, answers)

    def _discard_parts(self, name):
        parts = sorted(path for path in self._world.witness.parts if mef_at(path) == name)
        for path in parts:
            self._world.take(path)
        return parts

    def _unproved(self, node, status):
        if not (status.inferred or status.unconfirmed):
            return None
        listing = node.decide(release=True, dry_run=True).wait()
        if not listing.succeeded:
            return listing
        lacking = [name for name in sorted(listing.result.released) if not all(self._has_events(name))]
        if not lacking:
            return node.decide(release=True)
        resend = [name for name in lacking if not any(self._has_events(name))]
        return node.decide(resend=resend) if resend else None

    def _held(self, node, status):
        answers = {}
        for finding in status.findings:
            if finding.kind == "held" and "generate" in _COMMAND.findall(finding.message):
                # The service does that by itself.
                return None if node.service else node.generate(flush=True)
            elif finding.kind == "held" and all(self._has_events(finding.file)):
                answers[finding] = "delivered"
        return self._decide(node, answers)

    def _gaps(self, node, status):
        return node.repair(pausing=False) if status.gaps else None

    def _decide(self, node, answers):
        words = {}
        for finding, word in answers.items():
            if f"recover --{word} {finding.file} {TARGET}" not in _COMMAND.findall(finding.message):
                self._world.witness.broken.append(f"stuck: no advice to run --{word} in: {finding}")
            words.setdefault(word, []).append(finding.file)
        return node.decide(**words) if words else None
