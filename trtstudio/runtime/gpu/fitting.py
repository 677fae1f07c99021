"""Decodes and resizes one thread's images into a batch in the GPU's memory."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable

import numpy as np
from cuda.bindings import driver

from ..cores import usable_cores
from ..cuda import Gpu
from ..errors import MachineError, UserError
from ..images import SMOOTH_FILTERS, as_uint8, fit_geometry, fit_pixels
from ..jpeg import decode_jpeg, upright_pixels
from ..prediction import DeviceImage, Image, Jpeg, upright_size
from ..spec import Array, ImagePreprocessing, TensorSpec
from ..with_cuda_bindings import checked
from .buffers import Arena
from .fit_layout import INPUT, JOB, FitLayout
from .kernels import KernelModule
from .nvjpeg import HybridDecoder, NvJpeg, NvJpegError, decoded_image

MAX_STEP = 512  # source pixels for each pixel of the input, which bounds one thread's work
MIN_SIDE = 16  # so that no video frame needs a longer step
UPLOAD_BYTES, MAX_UPLOAD_BYTES = 1 << 24, 1 << 27
# The hardware and the host round differently. A file's length chooses its own, so that it always gets the same answer.
SHARES = 61
HARDWARE_CORES = 120  # the hardware is worth this many cores; measured on an H200 with 16


class ImageFitter:
    def __init__(
        self,
        gpu: Gpu,
        kernels: KernelModule,
        nvjpeg: NvJpeg | None,
        image: ImagePreprocessing,
        spec: TensorSpec,
        batch_size: int,
        decode_bytes: int,
    ) -> None:
        self._kernels, self._image, self._batch_size, self._decode_bytes = kernels, image, batch_size, decode_bytes
        self._layout = FitLayout(image, spec)
        self._longest_side = MAX_STEP * min(image.width, image.height)
        self.rows = 0
        self._jobs: list[bytes] = []
        self._for_gpu: list[tuple[int, Jpeg, int]] = []  # with its row, and the address for its pixels
        self._for_host: list[tuple[int, Jpeg]] = []
        self._failures: dict[int, UserError] = {}
        with contextlib.ExitStack() as owned:
            self._uploads = owned.enter_context(contextlib.closing(Arena(pinned=True)))
            self._decoded = owned.enter_context(contextlib.closing(Arena()))
            self._hardware, self._hybrid = nvjpeg and nvjpeg.hardware, None
            if nvjpeg:
                self._hybrid = owned.enter_context(contextlib.closing(HybridDecoder(nvjpeg)))
            self.stream = owned.enter_context(contextlib.closing(gpu.stream()))
            self.row_bytes = image.height * image.width * image.channels * spec.numpy_dtype.itemsize
            self.address = self.stream.allocate(batch_size * self.row_bytes)
            self._table = self.stream.allocate_pinned(INPUT.size + batch_size * JOB.size)
            self._pinned_table = self._table.ctypes.data
            self._table_address = self.stream.allocate(self._table.nbytes)
            self._table[: INPUT.size] = np.frombuffer(self._layout.input, np.uint8)
            self.close = owned.pop_all().close

    def clear(self) -> None:
        self.rows, self._jobs, self._for_gpu, self._for_host, self._failures = 0, [], [], [], {}
        self._uploads.clear()
        self._decoded.clear()

    def add(self, image: Image) -> None:
        if isinstance(image, DeviceImage):
            self._fit_in_place(image)
        elif not isinstance(image, Jpeg):
            self._upload(self.rows, image)
        elif self._goes_to_gpu(image):
            offset = self._room(self._decoded, 3 * image.width * image.height, self._decode_bytes, self._decode)
            self._for_gpu.append((self.rows, image, self._decoded.address + offset))
        else:
            self._for_host.append((self.rows, image))
        self.rows += 1

    def finish(self) -> dict[int, UserError]:
        self._decode()
        return self._failures

    def _fit_in_place(self, image: DeviceImage) -> None:
        """In its owner's stream, and done before that reuses the memory. The GPU reads the one job from the host."""
        self._table.data[INPUT.size : INPUT.size + JOB.size] = self._layout.job(self.rows, image, upright_size(image))
        stream, table = image.stream or self.stream.handle, self._pinned_table
        self._kernels.launch("fit", (self._layout.blocks, 1), stream, table + INPUT.size, table, self.address)
        checked(driver.cuStreamSynchronize(stream))

    def _goes_to_gpu(self, jpeg: Jpeg) -> bool:
        if not (self._hybrid and jpeg.sampling and self._has_short_steps(jpeg.width, jpeg.height)):
            return False
        return not self._hardware or len(jpeg.data) % SHARES < _hardware_share()

    def _decode(self) -> None:
        """The host takes its share while the hardware works."""
        waiting, self._for_gpu, error = self._for_gpu, [], None
        decoding = self._hardware.submit([it[1:] for it in waiting]) if self._hardware and waiting else None
        try:
            self._decode_hosts_share()
        finally:
            error = decoding and decoding.exception()  # it must not write on into memory that is freed
        if error and not isinstance(error, NvJpegError):
            raise error
        for row, jpeg, address in waiting:
            if (decoding and not error) or self._decode_alone(jpeg, address):
                self._jobs.append(self._layout.job(row, decoded_image(jpeg, address), upright_size(jpeg)))
            else:
                self._for_host.append((row, jpeg))
        self._decode_hosts_share()
        self._fit()

    def _decode_alone(self, jpeg: Jpeg, address: int) -> bool:
        assert self._hybrid
        try:
            self._hybrid.decode(jpeg, address, self.stream.handle)
        except NvJpegError:
            return False
        finally:
            self.stream.wait()
        return True

    def _decode_hosts_share(self) -> None:
        while self._for_host:
            row, jpeg = self._for_host.pop()
            try:
                self._decode_on_host(row, jpeg)
            except MachineError:
                raise
            except UserError as error:
                self._failures[row] = error

    def _has_short_steps(self, width: int, height: int) -> bool:
        return max(width, height) <= self._longest_side

    def _decode_on_host(self, row: int, jpeg: Jpeg) -> None:
        width, height = size = upright_size(jpeg)
        if not self._has_short_steps(width, height):
            return self._upload(row, upright_pixels(jpeg))
        # What a smooth resize averages away need not be decoded.
        rows, columns = fit_geometry(height, width, self._image).size
        pixels = decode_jpeg(jpeg, (2 * columns, 2 * rows) if self._image.resize in SMOOTH_FILTERS else None)
        if pixels.nbytes > MAX_UPLOAD_BYTES:
            return self._upload(row, upright_pixels(jpeg))
        return self._upload(row, pixels, jpeg.orientation, size)

    def _upload(self, row: int, pixels: Array, orientation: int = 1, size: tuple[int, int] | None = None) -> None:
        if pixels.nbytes > MAX_UPLOAD_BYTES or not self._has_short_steps(*pixels.shape[:2]):
            fitted, _ = fit_pixels(pixels, self._image)
            pixels = as_uint8(fitted) if pixels.dtype == np.uint8 else fitted
        height, width, channels = pixels.shape
        offset = self._room(self._uploads, pixels.nbytes, UPLOAD_BYTES, self._fit)
        self._uploads.host[offset : offset + pixels.nbytes].view(pixels.dtype).reshape(pixels.shape)[...] = pixels
        address, pitch = self._uploads.address + offset, width * channels * pixels.itemsize
        image = DeviceImage(address, width, height, pitch, channels, orientation, None, pixels.dtype != np.uint8)
        self._jobs.append(self._layout.job(row, image, size or (width, height)))

    def _room(self, arena: Arena, size: int, budget: int, use_up: Callable[[], None]) -> int:
        while (offset := arena.take(size)) is None:
            use_up()
            wanted = min(self._batch_size * (size + 256), budget)
            arena.clear(max(size, wanted) if size > arena.size or wanted > 2 * arena.size else 0)
        return offset

    def _fit(self) -> None:
        if self._jobs:
            if self._uploads.used:
                self.stream.upload(self._uploads.address, self._uploads.host[: self._uploads.used])
            jobs = b"".join(self._jobs)
            self._table.data[INPUT.size : INPUT.size + len(jobs)] = jobs
            self.stream.upload(self._table_address, self._table)
            grid, table = (self._layout.blocks, len(self._jobs)), self._table_address
            self._kernels.launch("fit", grid, self.stream.handle, table + INPUT.size, table, self.address)
            self.stream.wait()
        self._jobs = []
        self._uploads.clear()


@functools.cache
def _hardware_share() -> int:
    spare_cores = max(usable_cores() - 3, 0)
    return round(SHARES * HARDWARE_CORES / (HARDWARE_CORES + spare_cores))
