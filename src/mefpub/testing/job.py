"""The whole job through the backend: publish, reconcile and audit."""

import gzip

import pytest

from mefpub.audit.api import audit_target
from mefpub.config.load import make_config
from mefpub.publish.api import publish_spool
from mefpub.publish.report_commands import reconcile_target
from mefpub.publish.summary import TargetResult
from mefpub.testing.trial import Trial, require

_ADVICE = "Fix any other failing test first, since those name the method."
_CONTENT = gzip.compress(b"<events><MtxEventRecordData/><MtxEventRecordData/></events>", mtime=0)
_REPORTS = ("rep_", "cmr_")


def _require_clean(doing: str, result: TargetResult) -> None:
    trouble = result.error or "; ".join(map(str, result.findings))
    require(not trouble, f"{doing} gave: {trouble}. {_ADVICE}")


class JobChecks:
    @pytest.mark.parametrize("drained", [False, True])
    def test_publish_reconcile_and_audit(self, trial: Trial, drained: bool) -> None:
        ours, target = trial.ours, trial.target(drained=drained, retries=3)
        (spool := trial.folder / "spool").mkdir()
        config = make_config({"timezone": "UTC", "spool": {"path": spool}})
        expected: list[str] = []

        def require_audit(after: str) -> None:
            audit = audit_target(target)
            found = (audit.files, audit.events, [(gap.min_gtc, gap.max_gtc) for gap in audit.gaps])
            require(
                found == (3, 6, [(21, 30)]),
                f"After {after} the audit's files, events and gaps are {found}, "
                f"not 3, 6 and 21 to 30. {_ADVICE}",
            )

        for ranges in (["1_10", "11_20"], ["31_40"], []):
            for gtcs in ranges:
                expected.append(name := f"mef_1681538286_{gtcs}.xml.gz")
                (spool / name).write_bytes(_CONTENT)
            _require_clean("Publishing", publish_spool(config, [target]).targets[0])
            present = ours.names("", ("mef_",))
            require(present == sorted(expected), f"The target has {present}, not {expected}. {_ADVICE}")
            require(all(ours.content(name).data == _CONTENT for name in present), f"A MEF changed. {_ADVICE}")
            if drained and present:
                ours.all("remove", present)
                expected.clear()
        require_audit("publishing")
        if not drained:
            ours.all("remove", ours.names("", _REPORTS))
        _require_clean("Reconciling", reconcile_target(target))
        require_audit("reconciling")
