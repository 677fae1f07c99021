"""Decodes JPEGs into the GPU's memory with nvJPEG: on its hardware decoders, where it has them, and on its cores."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import queue
import struct
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from ctypes import byref, c_char_p, c_size_t, c_void_p
from typing import Any, TypeAlias

from cuda.pathfinder import load_nvidia_dynamic_lib

from ..cuda import Gpu
from ..prediction import DeviceImage, Jpeg, Yuv

Placed: TypeAlias = tuple[Jpeg, int]  # with the address of its pixels
HARDWARE_BATCH = 128

_DEFAULT, _HYBRID, _HARDWARE = 0, 1, 3
_PLANES = 1  # nvJPEG makes other colours of them than libjpeg, which decoded what models were trained on
_DESTINATION = struct.Struct("3Q8x3Q8x")  # nvjpegImage_t


class NvJpegError(RuntimeError):
    """The CPU can still decode the file, and says what is wrong with it."""


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(load_nvidia_dynamic_lib("nvjpeg").abs_path)


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), "nvjpeg" + name)(*arguments):
        raise NvJpegError(f"nvjpeg{name} gave status {status}")


def _create(owner: contextlib.ExitStack, maker: str, destroyer: str, *arguments: Any) -> c_void_p:
    _call(maker, *arguments, byref(made := c_void_p()))
    owner.callback(getattr(_library(), "nvjpeg" + destroyer), made)
    return made


def decoded_image(jpeg: Jpeg, address: int) -> DeviceImage:
    assert jpeg.sampling
    chroma = None if jpeg.sampling == "grey" else Yuv(address + jpeg.width * jpeg.height, "bt601", True, jpeg.sampling)
    return DeviceImage(address, jpeg.width, jpeg.height, jpeg.width, 1, jpeg.orientation, chroma)


def _destination(jpeg: Jpeg, address: int) -> bytes:
    width, area = jpeg.width, jpeg.width * jpeg.height
    return _DESTINATION.pack(address, address + area, address + 2 * area, width, width, width)


class HardwareDecoder:
    """One thread serves all the others, because the hardware is quickest on one large batch at a time."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._count = gpu, 0
        self._requests: queue.SimpleQueue[tuple[Sequence[Placed], Future[None]] | None] = queue.SimpleQueue()
        with contextlib.ExitStack() as owned:
            self._handle = _create(owned, "CreateEx", "Destroy", _HARDWARE, None, None, 0)
            self._state = _create(owned, "JpegStateCreate", "JpegStateDestroy", self._handle)
            self._stream = owned.enter_context(contextlib.closing(gpu.stream()))
            thread = threading.Thread(target=self._serve, name="nvjpeg", daemon=True)
            thread.start()
            owned.callback(thread.join)
            owned.callback(self._requests.put, None)
            self.close = owned.pop_all().close

    def submit(self, jpegs: Sequence[Placed]) -> Future[None]:
        done: Future[None] = Future()
        self._requests.put((jpegs, done))
        return done

    def _serve(self) -> None:
        while taken := self._gather():
            if self._decode([jpeg for jpegs, _ in taken for jpeg in jpegs]) is None:
                for _, done in taken:
                    done.set_result(None)
                continue
            for jpegs, done in taken:  # so that a bad file does not change who decodes another thread's
                error = self._decode(jpegs)
                done.set_exception(error) if error else done.set_result(None)

    def _gather(self) -> list[tuple[Sequence[Placed], Future[None]]]:
        taken = []
        while request := self._requests.get():
            taken.append(request)
            if self._requests.empty() or sum(len(jpegs) for jpegs, _ in taken) >= HARDWARE_BATCH:
                break
        return taken

    def _decode(self, jpegs: Sequence[Placed]) -> Exception | None:
        count, earlier, self._count = len(jpegs), self._count, 0  # a failure spoils the state
        data = (c_char_p * count)(*[jpeg.data for jpeg, _ in jpegs])
        sizes = (c_size_t * count)(*[len(jpeg.data) for jpeg, _ in jpegs])
        places = b"".join([_destination(jpeg, address) for jpeg, address in jpegs])
        try:
            self._gpu.activate()
            if count != earlier:
                _call("DecodeBatchedInitialize", self._handle, self._state, count, 1, _PLANES)
            try:
                _call("DecodeBatched", self._handle, self._state, data, sizes, places, c_void_p(self._stream.handle))
            finally:
                self._stream.wait()
        except Exception as error:
            return error
        self._count = count
        return None


class NvJpeg:
    """What the decoders of one GPU share. Raises RuntimeError where the library is absent."""

    def __init__(self, gpu: Gpu) -> None:
        with contextlib.ExitStack() as owned:
            self.general = _create(owned, "CreateEx", "Destroy", _DEFAULT, None, None, 0)
            self.hardware: HardwareDecoder | None = None
            with contextlib.suppress(NvJpegError):  # most GeForce cards have none
                self.hardware = owned.enter_context(contextlib.closing(HardwareDecoder(gpu)))
            self.close = owned.pop_all().close


class HybridDecoder:
    """The host undoes the entropy coding, and the GPU's cores do the rest."""

    def __init__(self, shared: NvJpeg) -> None:
        self._owned, self._handle = owned, handle = contextlib.ExitStack(), shared.general
        self._decoder = _create(owned, "DecoderCreate", "DecoderDestroy", handle, _HYBRID)
        pinned = _create(owned, "BufferPinnedCreate", "BufferPinnedDestroy", handle, None)
        device = _create(owned, "BufferDeviceCreate", "BufferDeviceDestroy", handle, None)
        self._state = _create(owned, "DecoderStateCreate", "JpegStateDestroy", handle, self._decoder)
        _call("StateAttachPinnedBuffer", self._state, pinned)
        _call("StateAttachDeviceBuffer", self._state, device)
        self._parsed = _create(owned, "JpegStreamCreate", "JpegStreamDestroy", handle)
        self._settings = _create(owned, "DecodeParamsCreate", "DecodeParamsDestroy", handle)
        _call("DecodeParamsSetOutputFormat", self._settings, _PLANES)

    def decode(self, jpeg: Jpeg, address: int, stream: int) -> None:
        """Wait for the stream before the next call."""
        _call("JpegStreamParse", self._handle, jpeg.data, c_size_t(len(jpeg.data)), 0, 0, self._parsed)
        place = _destination(jpeg, address)
        _call(
            "DecodeJpeg",
            self._handle,
            self._decoder,
            self._state,
            self._parsed,
            place,
            self._settings,
            c_void_p(stream),
        )

    def close(self) -> None:
        self._owned.close()
