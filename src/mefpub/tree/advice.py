"""The ways to get missing GTCs into the tree, as findings word them."""

from mefpub.formats.ranges import GtcRange


def fill_command(gtcs: GtcRange, log: str = "") -> str:
    source = f" --log {log}" if log else ""
    return f"`mefpub stream fill{source} --from {gtcs.min_gtc} --to {gtcs.max_gtc}`"


def by_log(gtcs: GtcRange) -> str:
    return f"{_saving(gtcs)} {fill_command(gtcs, 'missing.jsonl')}"


def by_writing(gtcs: GtcRange) -> str:
    return f"{_saving(gtcs)} `mefpub stream write < missing.jsonl`"


def _saving(gtcs: GtcRange) -> str:
    return f"save the GTCs {gtcs} from a transaction log as missing.jsonl, and run"
