"""An operator who knows only what mefpub prints, and what the consumer says when asked about a file."""

import re

_COMMAND = re.compile(r"`mefpub ([^`]*)`")


class Operator:
    def __init__(self, world):
        self._world = world
        self._has_file, self._has_events = world.witness.has_file, world.witness.has_events

    def attend(self, node):
        """Read the status of a node whose last pass finished, and do what it advises."""
        status = node.status().wait().result
        if status is None:
            return
        words = {"delivered": [], "resend": []}
        doubts = [finding for finding in status.findings if finding.kind == "in-doubt"]
        for finding in doubts or status.findings:
            if word := self._answer(finding):
                self._require_advice(finding, f"--{word} {finding.file}")
                words[word].append(finding.file)
            elif finding.kind == "damaged":
                self._world.engine.write(node.spool, finding.file)
        if any(words.values()):
            node.decide(**{word: names for word, names in words.items() if names}).wait()
        elif status.gaps and not status.findings:
            node.repair(pausing=False).wait()

    def _answer(self, finding):
        if finding.kind == "in-doubt":
            if self._has_file(finding.file):
                return "delivered"
            return None if any(self._has_events(finding.file)) else "resend"
        if finding.kind == "held" and all(self._has_events(finding.file)):
            return "delivered"
        return None

    def _require_advice(self, finding, arguments):
        if not any(command.endswith(arguments) for command in _COMMAND.findall(finding.message)):
            self._world.witness.broken.append(f"stuck: no advice to run {arguments} in: {finding}")
