"""A class of storage for MEFs alone."""

import re

import pytest

from mefpub import ConfigError, make_config, open_target, publish_spool
from samples import write_mef


def publish(store, spool, drained, **options):
    name = write_mef(spool, 1, 10).name
    target = store.settings(drained=drained, done_file="{name}.done", folders="%Y")
    target["options"] = {**target["options"], **options}
    result = publish_spool(make_config({"spool": {"path": spool}, "targets": {"t": target}}))
    assert (result.finished, result.findings, result.targets[0].published) == (True, (), 1)
    return name


@pytest.mark.parametrize(("drained", "others"), [(False, None), (True, "REDUCED_REDUNDANCY")])
def test_on_s3(s3_store, spool, drained, others):
    options = {"storage_class": others} if others else {}
    mef = f"2023/{publish(s3_store, spool, drained, mef_storage_class='GLACIER_IR', **options)}"

    names = [mef, f"{mef}.done", ".mefpub-lease", *s3_store.names("lst_"), *s3_store.names("rep_")]
    assert [s3_store.head(name).get("StorageClass") for name in names] == ["GLACIER_IR", *[others] * 4]


@pytest.mark.parametrize("drained", [False, True])
def test_on_gcs(gcs_front, gcs_store, spool, drained):
    mef = publish(gcs_store, spool, drained, mef_storage_class="COLDLINE")

    [classed] = [each.body for each in gcs_front.requests if b"storageClass" in each.body]
    assert re.search(rf'/{mef}".*"storageClass": "COLDLINE"'.encode(), classed)


@pytest.mark.parametrize("drained", [False, True])
def test_on_azure(azure_front, azure_store, spool, drained):
    mef = publish(azure_store, spool, drained, mef_access_tier="Cool")

    tiers = {
        each.name: tier for each in azure_front.requests if (tier := each.headers.get("x-ms-access-tier"))
    }
    assert tiers == {mef: "Cool"}
    with open_target(azure_store.url, options=azure_store.options) as target:
        assert target.stat([f"2023/{mef}"])[0].revision == "Cool"


@pytest.mark.parametrize(
    ("url", "options", "message"),
    [
        ("s3://bucket", {"mef_storage_class": "DEEP_ARCHIVE"}, "cannot be read back.*lifecycle rule"),
        ("az://container", {"mef_access_tier": "Archive"}, "mef_access_tier.*Cold"),
    ],
)
def test_a_class_that_cannot_be_read_at_once_is_refused(url, options, message):
    with pytest.raises(ConfigError, match=message):
        open_target(url, options=options)
