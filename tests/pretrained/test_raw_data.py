"""Data as people save it gives the same samples as clean data, and the split's two sides share none."""

import numpy as np
import pytest
import soundfile
from PIL import Image

from suite.core.errors import UsageError
from suite.core.fingerprints import option_digests
from suite.records.runs import Settings
from suite.sources.pretrained import built_in, media
from suite.sources.pretrained.samples import Modality, read_samples
from tests.pretrained import tiny_models as tiny

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 9, 3), dtype=np.uint8)
# The EXIF tag of the orientation, and its value for a photo that a viewer must turn clockwise.
ORIENTATION, TURN_CLOCKWISE = 0x0112, 6


def split_of(path, modality=Modality.TEXT, **settings):
    return read_samples(Settings(data=str(path), **settings), modality, 16_000)


def names(split):
    return [sample.name for sample in split.calibration], [sample.name for sample in split.judged]


def text_file(folder, content):
    file = folder / "lines.txt"
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return file


def test_a_text_file_from_windows_reads_as_a_clean_one(tmp_path):
    clean = names(split_of(text_file(tmp_path, "a\nb é\nc\fd\ne\n")))
    assert names(split_of(text_file(tmp_path, "\ufeffa\r\n\r\n b é \r\nc\fd\r\na\r\n  \r\ne"))) == clean
    assert sorted([*clean[0], *clean[1]]) == ["a", "b é", "c\fd", "e"]


@pytest.mark.parametrize(
    ("count", "dims", "sizes"),
    [
        (2, {}, (1, 1)),
        (7, {}, (3, 4)),
        (500, {}, (32, 20)),
        (500, {"samples": 100, "calibration": 4}, (4, 100)),
    ],
)
def test_the_split_has_no_overlap_and_keeps_to_its_limits(count, dims, sizes, tmp_path):
    split = split_of(text_file(tmp_path, "\n".join(map(str, range(count))) + "\n0\n1"), dims=dims)
    calibration, judged = names(split)
    assert (len(calibration), len(judged)) == sizes and not set(calibration) & set(judged)
    assert any("--dim samples=N" in warning for warning in split.warnings) == (count == 500 and not dims)


def test_data_that_alternates_by_class_is_judged_on_both_classes(tmp_path):
    _, judged = names(split_of(text_file(tmp_path, "\n".join(map(str, range(20))))))
    assert {int(name) % 2 for name in judged} == {0, 1}


def test_lines_that_the_model_cannot_tell_apart_count_once(tmp_path):
    data = text_file(tmp_path, "the film is wonderful\nTHE FILM is cold\nthe film is\nwater boils\na fox")
    subject, _ = tiny.loaded(tiny.bert(tmp_path / "model"), data=str(data), dims={"sequence": 5})
    token_ids = [tuple(call[0][0].tolist()) for call in (*subject.calls, *subject.calibration)]
    assert len(token_ids) == len(set(token_ids)) == 3


def test_one_sample_is_judged_and_built_in_ones_calibrate(tmp_path):
    split = split_of(text_file(tmp_path, built_in.SENTENCES[3]))
    calibration, judged = names(split)
    assert judged == [built_in.SENTENCES[3]] and calibration and judged[0] not in calibration
    assert "there is one sample" in split.warnings[-1]


@pytest.mark.parametrize("modality", Modality)
def test_without_data_built_in_samples_are_used_with_a_warning(modality):
    split = read_samples(Settings(), modality, 16_000)
    assert len(split.judged) >= 4 and len(split.calibration) >= 4 and "no --data" in split.warnings[0]


def test_an_image_reads_as_a_viewer_shows_it(tmp_path):
    upright = Image.fromarray(PIXELS)
    exif = Image.Exif()
    exif[ORIENTATION] = TURN_CLOCKWISE
    upright.rotate(90, expand=True).save(tmp_path / "turned.png", exif=exif)
    upright.convert("RGBA").save(tmp_path / "opaque.png")
    for name in ("turned.png", "opaque.png"):
        assert np.array_equal(media.read_image(tmp_path / name), PIXELS)

    Image.new("RGBA", (2, 2), (9, 9, 9, 0)).save(tmp_path / "clear.png")
    assert np.all(np.asarray(media.read_image(tmp_path / "clear.png")) == 255)
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257).save(tmp_path / "deep.png")
    assert np.array_equal(np.asarray(media.read_image(tmp_path / "deep.png"))[..., 1], PIXELS[..., 0])


def test_a_folder_is_read_at_any_depth_without_hidden_files_or_copies(tmp_path):
    for folder in ("cats", ".thumbnails", "__MACOSX"):
        (tmp_path / folder).mkdir()
    for name, shift in {"a.PNG": 0, "copy.bmp": 0, "cats/b.png": 1, "cats/c.png": 2}.items():
        Image.fromarray(PIXELS + shift).save(tmp_path / name)
    digest = option_digests({"data": str(tmp_path)})
    for name in ("._a.PNG", ".thumbnails/a.png", "__MACOSX/a.png", "Thumbs.db"):
        (tmp_path / name).write_text("no image")
    calibration, judged = names(split_of(tmp_path, Modality.IMAGE))
    assert len(calibration + judged) == 3 and {"cats/b.png", "cats/c.png"} < {*calibration, *judged}
    assert option_digests({"data": str(tmp_path)}) == digest

    (tmp_path / "cats/d.heic").write_text("a photo of a kind that is not read")
    assert "cats/d.heic" in split_of(tmp_path, Modality.IMAGE).warnings[0]
    assert option_digests({"data": str(tmp_path)}) != digest


def test_stereo_sound_at_another_rate_reads_as_mono_at_the_models(tmp_path):
    def tone(rate):
        return 0.4 * np.sin(2 * np.pi * 440 * np.arange(rate) / rate)

    soundfile.write(tmp_path / "tone.flac", np.stack([1.5 * tone(44_100), 0.5 * tone(44_100)], 1), 44_100)
    sound = media.read_sound(tmp_path / "tone.flac", 16_000)
    assert sound.dtype == np.float32 and np.allclose(sound[50:-50], tone(16_000)[50:-50], atol=2e-3)


@pytest.mark.parametrize(
    ("modality", "name", "content", "message"),
    [
        (Modality.TEXT, "", b"", "takes text, and .* is a folder"),
        (Modality.TEXT, "a.txt", b"\n \n", "is empty"),
        (Modality.TEXT, "a.txt", "été".encode("utf-16"), "is not UTF-8 text"),
        (Modality.TEXT, "a.png", b"\x89PNG\r\n", "is not UTF-8 text"),
        (Modality.IMAGE, "a.txt", b"a line", "takes images, and .* holds no images"),
        (Modality.IMAGE, "a.jpg", b"cut short", "cannot read the image .*a.jpg"),
        (Modality.AUDIO, "a.jpg", b"", "takes sound, and .* holds no sound"),
        (Modality.AUDIO, "a.wav", b"RIFF", "cannot read the sound .*a.wav"),
    ],
)
def test_bad_data_gets_one_line(modality, name, content, message, tmp_path):
    if name:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(UsageError, match=message) as refusal:
        split_of(tmp_path / name, modality)
    assert "\n" not in str(refusal.value)
