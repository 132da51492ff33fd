"""`pytest --quick`: the tests that start no server and take a minute together."""

import re
from pathlib import Path

import pytest

QUICK = (
    *("api/", "audit/", "backend/", "config/", "events/", "formats/", "local/", "publish/"),
    *("registry/", "released/", "report/", "status/", "storage/", "system/", "verify/test_verify"),
    *("faults/test_evidence", "faults/test_lease", "faults/test_ledger", "faults/test_settling"),
    *("recover/test_plan", "recover/test_trace", "statement/"),
    *("stream/test_check", "stream/test_fill", "stream/test_write"),
)
SLOW = (
    "formats/test_text",
    "config/test_cron",
    "released/test_released_progress",
    "formats/test_limits",
    "publish/test_full_disks",
    "audit/test_exports",
    "statement/test_exports",
    "status/test_monitoring",
    "status/test_page",
)
SERVER = re.compile("ssh|ftp|s3|minio|moto|gcs|azur|rclone|drop_box|public_key")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help=__doc__.partition(": ")[2])


def is_quick(item):
    file = item.path.relative_to(Path(__file__).parent).as_posix()
    names = (*item.fixturenames, item.name.partition("[")[2])
    return file.startswith(QUICK) and not file.startswith(SLOW) and not any(map(SERVER.search, names))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        config.hook.pytest_deselected(items=[item for item in items if not is_quick(item)])
        items[:] = filter(is_quick, items)
