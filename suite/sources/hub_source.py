"""The `hf:` target: a transformers or timm model, on the Hugging Face hub or in a folder. Imports no torch.

Listing the target downloads it. The case's location is then the `config.json` of one revision on disk, so
every pair of a run loads the same files, and none of them uses the network.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from suite.core.errors import UsageError
from suite.records.hub_names import NAME_PATTERN, PREFIX, HubName
from suite.records.runs import Settings
from suite.sources.base import CaseRef, Source
from suite.toolchain import HERE

if TYPE_CHECKING:
    from suite.sources.subject import Subject

CONFIG_FILE = "config.json"
INSTALL_EXTRA = "Run `pip install '.[pretrained]'` in lowercheck's clone."
_TARGET = "suite.sources.pretrained.target"
# The libraries whose code an `hf:` model is, so that another version may export another graph.
MODEL_LIBRARIES = ("transformers", "timm")
# The modules of the extra that every `hf:` target needs.
_NEEDED_MODULES = ("transformers", "huggingface_hub")


@dataclass(frozen=True)
class HubModel(Source):
    """A pretrained model. Its location is the path of its `config.json`, or else `hf:NAME` on the hub."""

    # Whether the run has other models, to which some of the run's --dim options may belong.
    one_of_several: bool = False

    preload = (_TARGET,)
    # Listing may have to download the weights.
    listing_seconds = 3600.0

    @classmethod
    def named(cls, target: str, directory: Path | None = None) -> HubModel:
        """Return the source for what the user typed. A folder that exists comes before a hub's name."""
        for module in _NEEDED_MODULES:
            if HERE.package_problem(module):
                raise UsageError(f"{target} needs the package {module}, which is missing. {INSTALL_EXTRA}")
        path = target.removeprefix(PREFIX)
        if not path:
            raise UsageError(f"{PREFIX} needs a model's name or folder, as in {PREFIX}timm/resnet18.a1_in1k.")
        folder = Path(directory or "", Path(path).expanduser() if path.startswith("~/") else path).absolute()
        if (folder / CONFIG_FILE).is_file():
            return cls(str(folder / CONFIG_FILE))
        if folder.exists():
            raise UsageError(
                f"{path} is not a folder with a {CONFIG_FILE}. Give the folder that `save_pretrained` wrote."
            )
        if not NAME_PATTERN.fullmatch(HubName.of(target).name):
            raise UsageError(
                f"{path} is no folder here, and no name on the hub, which looks like owner/model. Check it."
            )
        return cls(target)

    @property
    def is_on_disk(self) -> bool:
        return not self.location.startswith(PREFIX)

    def cases(self, target: str, settings: Settings) -> Iterator[CaseRef]:
        yield import_module(_TARGET).fetch_and_check(self, target, settings)

    def load(self, ref: CaseRef, settings: Settings) -> Subject:
        return import_module(_TARGET).load(ref, settings)
