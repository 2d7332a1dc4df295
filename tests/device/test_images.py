import io
import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageOps

from walnut_edge import images
from walnut_edge.images import ImageError, ImageTooLargeError, decode_image, find_images, read_image
from walnut_edge.survey.gps import GpsPosition, read_position

BGR = cv2.resize(np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8), (128, 96))


def saved(kind, picture=None, **options):
    file = io.BytesIO()
    (picture or Image.fromarray(BGR[..., ::-1])).save(file, kind, **options)
    return file.getvalue()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "BMP"])
@pytest.mark.parametrize("mode", ["RGB", "P"])
def test_red_lands_in_the_last_channel(kind, mode):
    mode = "CMYK" if (kind, mode) == ("JPEG", "P") else mode
    decoded = decode_image(saved(kind, Image.new("RGB", (24, 16), "red").convert(mode)))
    np.testing.assert_allclose(decoded, np.full((16, 24, 3), (0, 0, 255)), atol=3)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied_once(kind, orientation, monkeypatch):
    monkeypatch.setattr(images.decode, "_BAND_PIXELS", 40 * BGR.shape[1])
    exif = Image.Exif()
    exif[0x0112] = orientation
    plain = Image.fromarray(decode_image(saved(kind)))
    plain.getexif()[0x0112] = orientation
    np.testing.assert_array_equal(decode_image(saved(kind, exif=exif)), ImageOps.exif_transpose(plain))


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("depth", [np.uint8(1), np.uint16(257)])
def test_grey_alpha_and_16_bits_match_plain(suffix, channels, depth):
    plain = BGR if channels > 1 else BGR[..., [0, 0, 0]]
    stored = np.dstack([plain, np.full(BGR.shape[:2], 255, np.uint8)])[..., :channels]
    data = cv2.imencode(suffix, stored.astype(depth.dtype) * depth)[1].tobytes()
    np.testing.assert_array_equal(decode_image(data), plain)


@pytest.mark.parametrize(
    "data",
    [saved(kind) for kind in ("JPEG", "PNG", "WEBP", "TIFF", "BMP")] + [saved("JPEG", progressive=True)],
    ids=["jpeg", "png", "webp", "tiff", "bmp", "progressive"],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_file_cut_anywhere_is_refused(data):
    for length in np.linspace(0, len(data) - 40, 40).astype(int):
        with pytest.raises(ImageError):
            decode_image(data[:length])


@pytest.mark.parametrize("ending", [b"\xff\xd9", bytes(9000)], ids=["end marker", "zeros"])
@pytest.mark.parametrize("options", [{}, {"restart_marker_rows": 1}], ids=["plain", "restart markers"])
def test_a_cut_jpeg_with_a_plausible_ending_is_refused(ending, options):
    data = saved("JPEG", **options)
    for share in (0.4, 0.6, 0.9):
        with pytest.raises(ImageError, match="truncated"):
            decode_image(data[: int(share * len(data))] + ending)


def test_a_thumbnails_end_marker_does_not_count():
    data = saved("JPEG", comment=b"\xff\xd9")
    with pytest.raises(ImageError, match="truncated"):
        decode_image(data[:-500])


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_real_grey_and_trailing_bytes_are_accepted(options):
    data = saved("JPEG", Image.new("RGB", (64, 48), (128, 128, 128)), **options)
    assert (decode_image(data + b"a phone's trailer") == 128).all()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "BMP"])
def test_damage_gives_an_image_or_an_image_error(kind):
    rng = np.random.default_rng(1)
    for _ in range(60):
        data = np.frombuffer(saved(kind), np.uint8).copy()
        data[rng.integers(0, 200, 2)] = rng.integers(0, 256, 2)
        try:
            assert decode_image(data.tobytes(), max_pixels=100_000).shape[2] == 3
        except ImageError as error:
            assert "\n" not in str(error)


@pytest.mark.parametrize("side", [9000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    png = saved("PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    with pytest.raises(ImageTooLargeError, match="80 megapixels"):
        decode_image(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])


def test_float_images_are_refused():
    with pytest.raises(ImageError, match="floating-point"):
        decode_image(saved("TIFF", Image.new("F", (8, 8))))


def test_reading_names_the_file(tmp_path, monkeypatch):
    (tmp_path / "notes.jpg").write_text("not a picture")
    with pytest.raises(ImageError, match=r"notes\.jpg: not a JPEG"):
        read_image(tmp_path / "notes.jpg")
    with pytest.raises(ImageError, match=r"gone\.jpg: No such file"):
        read_image(tmp_path / "gone.jpg")
    monkeypatch.setattr(images.files, "MAX_FILE_BYTES", 5)
    with pytest.raises(ImageTooLargeError, match=r"notes\.jpg: the file is over"):
        read_image(tmp_path / "notes.jpg")


def test_folders_are_searched_in_order_without_repeats(tmp_path):
    for name in ("b.JPG", "a/c.png", "a/._c.png", ".trash/d.jpg", "e.txt", "b.JPG.marked.jpg", "none/f.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    found = find_images([tmp_path / "e.txt", tmp_path, tmp_path / "b.JPG"])
    assert found == [tmp_path / name for name in ("e.txt", "a/c.png", "b.JPG")]
    with pytest.raises(ImageError, match="no images in this folder"):
        find_images([tmp_path / "none"])


def test_pictures_in_other_formats_are_listed_unless_they_have_a_readable_twin(tmp_path):
    listed = ["IMG.HEIC", "a.avif", "b.dng", "b.gif", "c.JPG", "c.jxl", "sub/c.heic", "x.jfif"]
    (tmp_path / "sub").mkdir()
    for name in (*listed, "c.HEIC", "c.NEF", "IMG.DNG", "c.xmp"):
        (tmp_path / name).touch()
    assert find_images([tmp_path]) == [tmp_path / name for name in listed]


def test_a_raw_files_thumbnail_is_not_taken_for_the_picture(tmp_path):
    (tmp_path / "a.DNG").write_bytes(saved("TIFF"))
    with pytest.raises(ImageError, match=r"a\.DNG: camera raw"):
        read_image(tmp_path / "a.DNG")


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"tile": (32, 32)}, {"byteorder": ">"}])
@pytest.mark.parametrize("depth", [np.uint8(1), np.uint16(256)])
def test_a_tiff_whose_bands_are_stored_apart_is_read(depth, options):
    file, bands = io.BytesIO(), np.moveaxis(BGR[..., ::-1], 2, 0).astype(depth.dtype) * depth
    tifffile.imwrite(file, bands, photometric="rgb", planarconfig="separate", **options)
    np.testing.assert_array_equal(decode_image(file.getvalue()), BGR)


def test_a_phones_heic_is_read_upright_with_its_position(tmp_path):
    exif, path = Image.Exif(), tmp_path / "IMG_0001.HEIC"
    exif[0x0112], exif[0x8825] = 6, {1: "N", 2: (34, 9, 0), 3: "E", 4: (109, 18, 0)}
    picture = Image.fromarray(BGR[..., ::-1])
    pillow_heif.from_bytes("RGB", picture.size, picture.tobytes()).save(path, exif=exif.tobytes(), quality=90)
    assert np.abs(read_image(path) - np.rot90(BGR, -1).astype(int)).mean() < 6
    assert images.read_header(path)[:2] == (96, 128)
    assert read_position(path) == GpsPosition(34.15, 109.3)
    with pytest.raises(ImageError, match="truncated or damaged"):
        decode_image(path.read_bytes()[:-900])


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "TIFF"])
def test_what_lies_under_transparency_is_not_shown(kind):
    alpha = np.pad(np.full((56, 88), 255, np.uint8), 20)
    picture = Image.fromarray(np.dstack([BGR[..., ::-1], alpha]))
    expected = np.where(alpha[..., None], BGR, images.NO_DATA_BGR)
    np.testing.assert_array_equal(decode_image(saved(kind, picture, lossless=True, exact=True)), expected)


@pytest.mark.parametrize("inserted", [b"", bytes(range(1, 200))], ids=["bytes lost", "bytes added"])
def test_a_jpeg_that_is_damaged_in_the_middle_is_refused_by_name(tmp_path, capfd, inserted):
    data = saved("JPEG")
    (tmp_path / "a.jpg").write_bytes(data[:1500] + inserted + data[1500 if inserted else 1800 :])
    with pytest.raises(ImageError, match=r"a\.jpg: truncated or damaged image \(Corrupt JPEG data"):
        read_image(tmp_path / "a.jpg")
    assert capfd.readouterr().err == ""


def test_a_jpegs_harmless_oddities_are_accepted():
    data = saved("JPEG")
    padded, new_version = data[:-2] + bytes(300) + data[-2:], data.replace(b"JFIF\0\1", b"JFIF\0\3")
    junk_in_header = data.replace(b"\xff\xdb", b"camera\xff\xdb", 1)
    for odd in (padded, new_version, junk_in_header):
        np.testing.assert_array_equal(decode_image(odd), decode_image(data))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (saved("JPEG")[:3] + bytes(900), "damaged image"),
        (b"\0\0\0\x18ftypmp42" + bytes(900), "a video"),
        (b"some notes", "not a JPEG"),
        (saved("GIF"), "save it as JPEG"),
    ],
    ids=["jpeg", "video", "text", "gif"],
)
def test_only_a_picture_that_could_be_converted_is_told_to_be(data, cause):
    with pytest.raises(ImageError, match=cause) as raised:
        decode_image(data)
    assert ("save it" in str(raised.value)) == data.startswith(b"GIF")


PEAK_GROWTH = r"""
import re, sys
from pathlib import Path
from walnut_edge.images import read_image
def peak_kib():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
before_kib = peak_kib()
read_image(sys.argv[1])
print(1024 * (peak_kib() - before_kib))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("name", "bytes_per_pixel"), [("a.jpg", 4), ("a.webp", 7.5), ("a.png", 9)])
def test_decoding_holds_few_copies(tmp_path, name, bytes_per_pixel):
    Image.new("RGB", (4000, 3000), "green").save(tmp_path / name, method=0, compress_level=1)
    growth = subprocess.check_output([sys.executable, "-c", PEAK_GROWTH, tmp_path / name])
    assert int(growth) < bytes_per_pixel * 12e6
    with pytest.raises(ImageTooLargeError, match=r"would take \d+ MB of memory"):
        decode_image((tmp_path / name).read_bytes(), max_memory_mb=0.9 * int(growth) / 1e6)
    assert decode_image((tmp_path / name).read_bytes(), max_memory_mb=bytes_per_pixel * 12).any()


def test_damage_that_the_decoder_cannot_see_is_refused_but_a_caption_is_not():
    picture = cv2.resize(BGR, (640, 480)) // 2
    captioned, tinted = picture.copy(), picture.copy()
    captioned[240:] += 40
    tinted[240:256, 320:] += 40
    tinted[256:] += 40
    assert decode_image(saved("JPEG", Image.fromarray(captioned))).shape == picture.shape
    with pytest.raises(ImageError, match="damaged JPEG: its colours are wrong from row 240"):
        decode_image(saved("JPEG", Image.fromarray(tinted)))
