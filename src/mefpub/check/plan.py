"""Which steps a place gets. The one with the lease needs every right, and a drop box only a few."""

from collections.abc import Iterator

from mefpub.check.account import Account
from mefpub.check.place import Place, Step
from mefpub.check.steps import Steps
from mefpub.check.transfer import Transfers
from mefpub.config.settings import TargetSettings

_MAY_READ = "let this account read what it writes"
_MAY_WRITE = "let this account create files here, and look at the free space"
_UNSEEN = "not needed with `control`; the target counts as drained, and `verify` cannot look at it"
_NOT_STAGED = 'not needed with upload = "direct"'
_OWN_FILES = ("listing", "names")
_EVERY_RIGHT = ("listing", "look", "read back", "delete", "rename")


def account_steps(place: Place, account: Account) -> Iterator[Step]:
    """Each is chosen once those before it have run."""
    target = place.target
    settings, has_control = target.settings, target.control is not target
    yield Step("login", account.login, (), "look at the url, the options and the network")
    unseen = _UNSEEN if has_control else None
    yield Step(
        "listing", account.listing, ("login",), "the place must exist, and this account may list it", unseen
    )
    is_there = "login" if "listing" in place.denied else "listing"
    yield Step("look", account.look, (is_there,), "let this account look at files here", unseen)
    is_drop_box = has_control and (settings.drained or settings.upload == "direct" or bool(place.denied))
    is_direct = is_drop_box and settings.upload == "direct"
    not_staged = _NOT_STAGED if is_direct else None
    yield Step("write", account.write, (is_there,), _MAY_WRITE)
    yield Step("names", account.names, ("write",), "or let this account use any name", not_staged)
    yield Step("kept", account.kept, ("write", "look"), "a consumer must take only mef_* files", not_staged)
    unread = "not needed on a drop box; `verify --deep` cannot read its MEFs" if is_drop_box else None
    yield Step("read back", account.read, ("write",), _MAY_READ, unread)
    stays = (
        "not needed on a drop box; a staged copy or a part that is left there stays" if is_drop_box else None
    )
    yield Step("delete", account.delete, ("write",), "let this account delete files here", stays)
    yield Step("rename", account.rename, ("write",), "let this account rename files here", not_staged)
    yield Step("mode", account.mode, ("write",), "let this account set modes, or remove file_mode")
    if settings.folders:
        yield Step("folder", account.dated_folder, ("write",), "let this account make folders here")
    else:
        yield Step("folder", account.any_folder, ("delete",), _MAY_WRITE)


def mef_steps(settings: TargetSettings, transfers: Transfers, steps: Steps) -> Iterator[Step]:
    is_staged = settings.upload == "staged"
    needs = ("delete", "rename") if is_staged else ("delete",)
    yield Step("large file", transfers.large_file, needs, "look for a limit on a file's size, or a full disk")
    yield Step("cut-off", transfers.cut_off, (*needs, "look") if is_staged else ("write",), _MAY_WRITE)
    if is_staged and settings.drained:
        yield Step("staging", steps.staging, (*needs, "look"), "let this account list and abort uploads")


def lease_steps(steps: Steps) -> Iterator[Step]:
    yield Step("create-only", steps.create_only, _EVERY_RIGHT, _MAY_WRITE)
    yield Step("replace", steps.replace, _EVERY_RIGHT, "let this account overwrite reports and the lease")
    yield Step("hidden files", steps.hidden_files, _EVERY_RIGHT, 'set staging_prefix = "_mefpub"')
    yield Step("mtime", steps.mtime, _EVERY_RIGHT, _MAY_READ)
    yield Step("skew", steps.skew, _EVERY_RIGHT, _MAY_READ)
    yield Step("zone", steps.zone, _OWN_FILES, _MAY_READ)
    yield Step("lease", steps.lease, _OWN_FILES, _MAY_READ)
