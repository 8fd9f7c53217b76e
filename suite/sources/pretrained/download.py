"""Brings one revision of a model from the Hugging Face hub into the hub's own cache."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import errors

from suite.core.errors import UsageError
from suite.records.hub_names import PREFIX, HubName
from suite.sources.hub_source import CONFIG_FILE
from suite.sources.pretrained.checkpoint import is_description, weight_files

# The lowest status with which a server says that the fault is its own.
_SERVER_ERROR = 500
_ANSWER_SECONDS = 20


def download(model: HubName, check: Callable[[Path, int], None]) -> Path:
    """Return the folder that holds the model. Without a network, that is the copy in the cache.

    `check` may refuse the model before any weights are downloaded. It gets the folder, which then holds the
    configuration, and the size of the weights in bytes.
    """
    try:
        description = _description(model)
        # This also notes the commit in the cache, where a later run without a network finds it.
        revision = huggingface_hub.HfApi().resolve_revision(
            model.name, revision=model.revision, local_files_only=description is None
        )
        if description is None:
            return _cached_folder(model, revision.resolved, check)
        commit = description.sha
        sizes = {file.rfilename: file.size or 0 for file in description.siblings or ()}
        if CONFIG_FILE not in sizes:
            raise UsageError(
                f"{model.name} has no {CONFIG_FILE}, which transformers and timm need. Give another model."
            )
        folder = _fetch(model.name, commit, CONFIG_FILE).parent
        weights = weight_files(sizes)
        for name in filter(is_description, sizes):
            _fetch(model.name, commit, name)
        check(folder, sum(sizes[name] for name in weights))
        for name in weights:
            _fetch(model.name, commit, name)
        return folder
    except errors.HFValidationError:
        raise UsageError(f"{model.name} is no name on the hub, which looks like owner/model.") from None
    except errors.HfHubHTTPError as error:
        raise _refusal_by_hub(model, error) from None
    except (errors.RevisionResolutionError, errors.LocalEntryNotFoundError, errors.HTTPError):
        raise _out_of_reach(model) from None


def _description(model: HubName) -> Any:
    """Return the hub's description of a revision and its files, or None if the hub cannot be reached."""
    try:
        return huggingface_hub.HfApi().model_info(
            model.name, revision=model.revision, files_metadata=True, timeout=_ANSWER_SECONDS
        )
    except errors.HfHubHTTPError as error:
        if error.response.status_code < _SERVER_ERROR:
            raise
    except (errors.HTTPError, errors.OfflineModeIsEnabled):
        pass
    return None


def _fetch(name: str, commit: str, file: str) -> Path:
    return Path(huggingface_hub.hf_hub_download(name, file, revision=commit))


def _cached_folder(model: HubName, commit: str, check: Callable[[Path, int], None]) -> Path:
    """Return the cache's copy of a commit, if an earlier download got as far as the weights."""
    config = huggingface_hub.try_to_load_from_cache(model.name, CONFIG_FILE, revision=commit)
    if not isinstance(config, str):
        raise _out_of_reach(model)
    folder = Path(config).parent
    weights = weight_files([file.name for file in folder.iterdir()])
    if not weights:
        raise _out_of_reach(model)
    check(folder, sum((folder / name).stat().st_size for name in weights))
    return folder


def _out_of_reach(model: HubName) -> UsageError:
    if huggingface_hub.is_offline_mode():
        return UsageError(
            f"{model.name} is not in the cache, and HF_HUB_OFFLINE forbids a download. Unset it."
        )
    return UsageError(
        f"the hub cannot be reached, and {model.name} is not in its cache on this machine. "
        f"Check the network, or give a copy as {PREFIX}FOLDER."
    )


def _refusal_by_hub(model: HubName, error: errors.HfHubHTTPError) -> UsageError:
    """Return the error that says why the hub did not give a model."""
    if isinstance(error, errors.GatedRepoError):
        return UsageError(
            f"{model.name} is gated. Accept its terms on the hub, and log in with `hf auth login`."
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return UsageError(f"{model.name} has no revision {model.revision}. Give a branch, a tag or a commit.")
    if isinstance(error, errors.RepositoryNotFoundError):
        return UsageError(
            f"{model.name} is no folder here, and no model on the hub. Check the name, or log in with "
            "`hf auth login` if the model is private."
        )
    return UsageError(
        f"the hub answered with HTTP {error.response.status_code} for {model.name}. Check the name and your "
        "access to it, or try again later."
    )
