"""Makes data for the scoreboard's `--tune` pass, since the built-in samples are too few to search on.

There are two sets of each kind, which share no sample. `tune` gets the first, and never sees the new one.
The new set of text holds only the sentences that are left over, which are 51 with Python 3.11's manual.
The images are squares of the built-in photos, unless the user has a folder of photos.
"""

import random
import re
import shutil
from pathlib import Path
from pydoc_data.topics import topics

from suite.core.files import write_whole

_SAMPLES_IN_A_SET = 256
_SENTENCE = re.compile(r"(?<=\. )[A-Z][a-z]* [A-Za-z ,-]{25,90}\.")


def data_in(folder: Path, source: str | Path, *, new: bool = False) -> Path:
    """Write one set into a folder, and return the value for --data.

    `source` is "text" or "images" for data that is made here, or else a folder of photos.
    """
    first = _SAMPLES_IN_A_SET if new else 0
    numbers = range(first, first + _SAMPLES_IN_A_SET)
    prefix = "new_" if new else ""
    if isinstance(source, Path):
        return _half_of_the_photos(source, folder / f"{prefix}photos", second_half=new)
    if source == "text":
        return _sentences(folder / f"{prefix}sentences.txt", numbers)
    return _crops(folder / f"{prefix}crops", numbers)


def _sentences(file: Path, numbers: range) -> Path:
    """Write some of the built-in sentences, and of those in the manual that comes with Python."""
    from suite.sources.pretrained.built_in import SENTENCES

    manual = " ".join(" ".join(topics.values()).split())
    from_manual = sorted(set(_SENTENCE.findall(manual)))
    random.Random(0).shuffle(from_manual)
    write_whole(file, "\n".join([*SENTENCES, *from_manual][numbers.start : numbers.stop]) + "\n")
    return file


def _half_of_the_photos(source: Path, folder: Path, *, second_half: bool) -> Path:
    """Copy one half of a folder's JPEG files. They are shuffled first, since names often sort by class."""
    photos = sorted(file for file in source.iterdir() if file.suffix.lower() in (".jpg", ".jpeg"))
    random.Random(0).shuffle(photos)
    middle = len(photos) // 2
    # Photos of another source may be left from an earlier call.
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for photo in photos[middle:] if second_half else photos[:middle]:
        shutil.copy2(photo, folder)
    return folder


def _crops(folder: Path, numbers: range) -> Path:
    """Write random squares of the built-in photos. Two squares may overlap."""
    from PIL import Image

    from suite.sources.pretrained.built_in import photos

    folder.mkdir(exist_ok=True)
    images = [Image.open(file).convert("RGB") for file in photos().values()]
    dice = random.Random(numbers.start)
    for number in numbers:
        image = images[number % len(images)]
        side = round(min(image.size) * dice.uniform(0.5, 1.0))
        left, top = (dice.randint(0, length - side) for length in image.size)
        if not (file := folder / f"{number:03}.jpg").exists():
            image.crop((left, top, left + side, top + side)).save(file, quality=95)
    return folder
