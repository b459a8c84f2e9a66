"""How large a preparation will be, estimated before it starts."""

import shutil

import pyarrow as pa

from crossfield.pipeline.data.prepare.inputs import Inputs
from crossfield.pipeline.data.raw.form import open_parquet
from crossfield.pipeline.data.raw.pieces import Piece
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.events import Listener, Notice
from crossfield.pipeline.storage import Location

# Working files and data set together, for each cell that is read.
USUAL_BYTES, LEAST_BYTES = 7.0, 1.25
_USUAL_EVENTS = 20
_PROBED_BYTES = 4 << 20


def estimate_cells(inputs: Inputs) -> int:
    """Each kind of file is taken to be as dense as its first one."""
    firsts = {piece.form.container: piece for piece in reversed(inputs.all_pieces)}
    density = {container: _rows_a_byte(piece) for container, piece in firsts.items()}
    rows = sum(piece.size * density[piece.form.container] for piece in inputs.all_pieces)
    data = inputs.data
    cells = len(data.columns) - len(data.named("ignored"))
    cells += sum(data.columns[name].length or 0 for name in data.named("vector"))
    # The lengths of sequences are not known yet, and too high a guess would refuse a log that fits.
    cells += sum(
        min(data.columns[name].max_length, _USUAL_EVENTS) for name in data.named("sequence")
    )
    return int(rows * cells)


def check_disk(folder: Location, cells: int, listener: Listener) -> None:
    """Refuses only what cannot fit. What an earlier attempt wrote counts as room."""
    need = f"Preparation needs about {_size(cells * USUAL_BYTES)} under {folder.parent}"
    if not folder.is_local:
        return listener(Notice(f"{need}."))
    folder.parent.mkdir()
    free = shutil.disk_usage(folder.parent.uri).free
    room = free + sum(info.size or 0 for _, info in folder.entries(recursive=True))
    message = f"{need}, where {_size(free)} are free."
    if room < cells * LEAST_BYTES:
        raise UserError(f"{message} Free some space, or set workdir to a larger disk.")
    if room < 10 * cells * USUAL_BYTES or cells * USUAL_BYTES > 1e9:
        listener(Notice(message))
    return None


def _rows_a_byte(piece: Piece) -> float:
    container = piece.form.container
    if container == "parquet":
        with open_parquet(piece.file) as parquet:
            return parquet.metadata.num_rows / piece.file.info().size
    with piece.file.open_read() as stored:
        text = stored if container == "plain" else pa.CompressedInputStream(stored, container)
        try:
            return text.read(_PROBED_BYTES).count(b"\n") / stored.tell()
        except OSError:  # a damaged archive, which the reader will name
            return 0


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"
