"""The kinds of data, by the endings of their files. The window reads this table too, so it imports nothing."""

# The module in datasets/ that reads each. Any other file is tried as an ordinary image.
DATASETS: dict[str, tuple[str, ...]] = {
    "arrays": (".npy", ".npz"),
    "stacks": (".tif", ".tiff", ".btf", ".tf8", ".svs", ".ndpi", ".scn", ".bif", ".mrxs", ".qptiff", ".lsm", ".stk"),
    "video": (
        *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv", ".mpg", ".mpeg"),
        *(".mts", ".m2ts", ".ts", ".flv", ".3gp", ".ogv", ".mxf", ".h264", ".h265", ".hevc"),
    ),
    "tables": (".csv", ".tsv", ".xlsx", ".xlsm", ".xls", ".ods"),
    "sound": (".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff", ".aifc", ".rf64", ".w64", ".caf", ".m4a"),
}
JPEG_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif")
HEIF_SUFFIXES = (".heic", ".heif", ".hif")
IMAGE_SUFFIXES = (
    *JPEG_SUFFIXES,
    *HEIF_SUFFIXES,
    *(".png", ".apng", ".bmp", ".webp", ".gif", ".avif", ".jp2", ".j2k", ".jpx", ".jpf", ".j2c", ".jpc"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".pfm", ".tif", ".tiff"),
)
_BY_SUFFIX = dict.fromkeys(IMAGE_SUFFIXES, "images") | {end: kind for kind, ends in DATASETS.items() for end in ends}
DATA_SUFFIXES = tuple(_BY_SUFFIX)
TEXT_SUFFIX = ".txt"  # data only for a text model; to any other it is a note, or labels
RECORDS_SUFFIX = ".jsonl"
TEXT_SUFFIXES = (TEXT_SUFFIX, RECORDS_SUFFIX)
TOKENS_CUT = "tokens_cut"  # the column that tells of a text past its model's limit


def kind_by_name(name: str, for_text: object = False) -> str | None:
    """A key of DATASETS, or "images". `for_text` is true for a text model, to which a text file is a table."""
    suffix = name[name.rfind(".") :].lower()
    return "tables" if for_text and suffix in TEXT_SUFFIXES else _BY_SUFFIX.get(suffix)
