"""Tells videos from other files, by their suffixes and, where a suffix says nothing, by their first bytes."""

import re
from pathlib import Path

VIDEO_SUFFIXES = (
    *(".mp4", ".mov", ".mkv", ".webm", ".m4v", ".avi", ".wmv", ".asf", ".flv", ".f4v", ".3gp", ".3g2", ".qt", ".ogv"),
    *(".mpg", ".mpeg", ".mpe", ".vob", ".ts", ".mts", ".m2ts", ".m2t", ".mod", ".tod", ".mxf", ".dv", ".divx", ".rm"),
    *(".rmvb", ".nut", ".ivf", ".y4m", ".gif", ".apng", ".m1v", ".m2v", ".h264", ".264", ".h265", ".265", ".hevc"),
    *(".mjpeg", ".mjpg"),
)
IMAGE_SUFFIXES = frozenset((".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm"))
NOT_A_VIDEO = "not a video"
_ALSO_OF_SOURCE_CODE = (".ts", ".mts", ".mod")
_REASONS = {
    suffix: reason
    for reason, suffixes in {
        "a still image": f"{' '.join(IMAGE_SUFFIXES)} .heic .heif .avif .dng .gpr .cr3",
        "a camera's thumbnail or preview": ".thm .lrv .lrf",
        "audio": ".wav .mp3 .m4a .m4b .aac .ac3 .flac .opus .oga .mka .weba .wma",
        "an unfinished download": ".part .partial .crdownload .download .tmp",
        "a compressed archive; unpack it": ".zip .gz .tgz .bz2 .xz .zst .7z .rar",
        NOT_A_VIDEO: ".csv .txt .json .xml .md .srt .pkl .npy .npz .pt .pth .ckpt .safetensors .h5",
    }.items()
    for suffix in suffixes.split()
}
_HEAD_BYTES = 1024
_SIGNATURES = re.compile(
    b"|".join(
        (
            rb"....(?:ftyp(?!M4[ABP] |hei[cx]|mif1|avif|crx )|moov|mdat|wide)",  # MP4, but for audio and stills
            rb"\x1a\x45\xdf\xa3",  # Matroska
            rb"RIFF....AVI ",
            rb"(?:G.{187}){4}|(?:....G.{187}){4}",  # transport streams
            rb"\x00{2,3}\x01[\xba\xb3\xb0]",  # program streams, and bare MPEG-1, -2 and -4
            rb"\x00\x00\x00\x01(?:[\x09\x27\x47\x67]|[\x40\x46]\x01)",  # bare H.264 and HEVC
            rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11",  # ASF
            rb"\x06\x0e\x2b\x34\x02\x05\x01\x01",  # MXF
            rb"\x1f\x07\x00[\x3f\xbf]",  # DV
            rb"OggS.*(?:\x80theora|OVP80)",
            rb"FLV\x01|YUV4MPEG2|DKIF|nut/multimedia|\.RMF|GIF8[79]a",
        )
    ),
    re.DOTALL,
)


def why_not_a_video(path: Path) -> str | None:
    """Returns a short reason why the file at `path` is no video file, or None if it is one.

    A file with a video's suffix counts even if it is damaged, so that it comes to fail by name.
    """
    suffix = path.suffix.lower()
    if suffix in _REASONS:
        return _REASONS[suffix]
    if not path.is_file():
        return "a link to nothing" if not path.exists() else NOT_A_VIDEO
    if suffix in VIDEO_SUFFIXES and suffix not in (*_ALSO_OF_SOURCE_CODE, ".gif"):
        return None
    if (head := _read_head(path)) is None:
        return None if suffix in VIDEO_SUFFIXES else "cannot be read"
    if head.startswith(b"GIF8") and _is_still(path):
        return _REASONS[".jpg"]
    is_binary = b"\0" in head
    return None if is_binary and (suffix in VIDEO_SUFFIXES or _SIGNATURES.match(head)) else NOT_A_VIDEO


def is_tar(path: Path) -> bool:
    """Tells whether the file at `path` is a tar, by its name or its first header."""
    name = path.name.lower()
    if name.endswith((".tar", ".tar.gz", ".tgz")):
        return True
    return not name.endswith(VIDEO_SUFFIXES) and path.is_file() and (_read_head(path) or b"")[257:262] == b"ustar"


def _read_head(path: Path) -> bytes | None:
    try:
        with path.open("rb") as file:
            return file.read(_HEAD_BYTES)
    except OSError:
        return None


def _is_still(gif: Path) -> bool:
    from PIL import Image  # only here, so that listing videos stays quick to start

    try:
        with Image.open(gif, formats=["GIF"]) as image:
            return not getattr(image, "is_animated", False)
    except (OSError, ValueError, IndexError, Image.DecompressionBombError):
        return False
