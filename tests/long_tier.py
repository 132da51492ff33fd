"""`pytest --long`: also the slow cases of tests whose other cases always run."""

LONG = (
    *(f"test_ten_histories_keep_the_promises[{first}]" for first in (10, 20)),
    "test_a_seed_gives_the_same_history_in_another_process[service-1]",
    "test_a_storm_of_kills_loses_nothing_doubles_nothing_and_leaves_no_doubt[minio]",
    "test_a_storm_of_kills_loses_nothing_doubles_nothing_and_leaves_no_doubt[openssh]",
    *(f"test_nor_does_a_kill_or_a_pause_from_cron[{server}]" for server in ("seaweedfs", "rclone-s3")),
    *(f"test_nor_does_a_kill_or_a_pause_from_cron[{server}]" for server in ("proftpd", "rclone-sftp")),
    "test_a_repair_that_fails_at_any_step_loses_and_doubles_nothing[rename-True]",
    *(
        f"test_in_memory[{case}]"
        for case in ("routine-put-kept", "new_day-put-kept", "new_day-rename-drained")
    ),
    "test_on_a_server[minio-kept]",
    "test_write_rotate_and_seal[True-",
    "test_each_restarts_with_a_stale_mef_in_turn[s3]",
    "test_a_conflict_voids_the_upload[looks fail-after a 503]",
    "test_a_fault_at_each_commit_and_at_other_writes[commit first]",
    *(f"test_a_row_does_its_job_at_a_tiny_size[{row}" for row in ("engines", "azure", "s3", "encrypted-rsa")),
    "test_a_row_does_its_job_at_a_tiny_size[reconcile-delay]",
)


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help=__doc__.partition(": ")[2])


def pytest_collection_modifyitems(config, items):
    if not config.getoption("long"):
        config.hook.pytest_deselected(items=[item for item in items if item.name.startswith(LONG)])
        items[:] = [item for item in items if not item.name.startswith(LONG)]
