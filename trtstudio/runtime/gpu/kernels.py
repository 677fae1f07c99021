"""Our own CUDA kernels, compiled for the GPU at hand."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

from cuda.bindings import driver, nvrtc

from .. import holding_gil
from ..cuda import gpu_error
from ..with_cuda_bindings import checked

TILE = 16  # a block of `fit` makes a square of so many pixels a side
THREADS = TILE * TILE
SOURCE = (
    f"#define TILE {TILE}\n"
    + r"""
struct Job {  // as fit_layout.JOB packs it
    const unsigned char *pixels, *chroma;
    int width, height, pitch, channels, orientation, is_float, row;
    int left, top, columns, rows;  // the part of the input that the image covers
    float x0, y0, across, down;    // where that part starts on the upright image, and its steps there
    float black, gain, red_v, green_u, green_v, blue_u;
    enum { NV12, YUV444, YUV422, YUV420 } sampling;
};

struct Input {  // as fit_layout.INPUT packs it
    int width, height, channels, channels_first, bgr, lobes, rounds, is_float;
    float factor[3], offset[3], fill[3];
};

__device__ float to_byte(float value) { return floorf(fminf(fmaxf(value, 0.f), 255.f) + .5f); }

// libjpeg's own arithmetic: three parts of the nearest sample and one of the next, rounded up and down in turn.
__device__ int jpeg_chroma(const Job& job, const unsigned char* plane, int x, int y) {
    if (job.sampling == Job::YUV444) return plane[y * job.pitch + x];
    int own = x / 2, next = min(max(own + (x & 1 ? 1 : -1), 0), (job.width - 1) / 2);
    if (job.sampling == Job::YUV422)
        return (3 * plane[y * job.pitch + own] + plane[y * job.pitch + next] + 1 + (x & 1)) >> 2;
    const unsigned char* row = plane + y / 2 * job.pitch;
    const unsigned char* other = plane + min(max(y / 2 + (y & 1 ? 1 : -1), 0), (job.height - 1) / 2) * job.pitch;
    return (3 * (3 * row[own] + other[own]) + 3 * row[next] + other[next] + 8 - (x & 1)) >> 4;
}

__device__ float3 pixel(const Job& job, int x, int y, bool grey) {
    int o = job.orientation;
    if (o > 4) { int swapped = x; x = y; y = swapped; }
    if (o == 2 || o == 3 || o == 7 || o == 8) x = job.width - 1 - x;
    if (o == 3 || o == 4 || o == 6 || o == 7) y = job.height - 1 - y;
    const unsigned char* line = job.pixels + (size_t)y * job.pitch;
    int at = x * job.channels, next = job.channels == 3;
    float3 c;
    if (job.chroma) {
        float luma = (line[x] - job.black) * job.gain, u = -128, v = -128;
        if (job.sampling == Job::NV12) {
            const unsigned char* uv = job.chroma + (size_t)(y / 2) * job.pitch + (x & ~1);
            u += uv[0];
            v += uv[1];
        } else {
            u += jpeg_chroma(job, job.chroma, x, y);
            v += jpeg_chroma(job, job.chroma + job.height * job.pitch, x, y);
        }
        c = {to_byte(luma + job.red_v * v), to_byte(luma - job.green_u * u - job.green_v * v),
             to_byte(luma + job.blue_u * u)};
    } else if (job.is_float) {
        const float* values = (const float*)line + at;
        c = {values[0], values[next], values[2 * next]};
    } else {
        c = {(float)line[at], (float)line[at + next], (float)line[at + 2 * next]};
    }
    if (grey) {
        c.x = .299f * c.x + .587f * c.y + .114f * c.z;
        if (!job.is_float) c.x = to_byte(c.x);
    }
    return c;
}

// Pillow's filters reach one step (a triangle) or two (a cubic). With no lobes, only the two nearest pixels are read.
struct Window {
    int first, end, lobes;
    float centre, reach;
    __device__ Window(float start, float step, int index, int size, int lobes) : lobes(lobes) {
        centre = lobes ? start + (index + .5f) * step - .5f : start + index * step;
        reach = lobes ? lobes * fmaxf(step, 1.f) : 1.f;
        first = min(max((int)floorf(centre - reach) + 1, 0), size - 1);
        end = max(min((int)ceilf(centre + reach), size), first + 1);
    }
    __device__ float weight(int at) const {
        float x = fabsf(at - centre) / reach;
        if (lobes < 2) return fmaxf(1.f - x, 1e-7f);
        x *= 2;
        return x < 1 ? (1.5f * x - 2.5f) * x * x + 1 : ((2.5f - .5f * x) * x - 4) * x + 2;
    }
};

struct Mean {
    float3 sum = {0, 0, 0};
    float total = 0;
    __device__ void add(float weight, float3 c) {
        sum = {sum.x + weight * c.x, sum.y + weight * c.y, sum.z + weight * c.z};
        total += weight;
    }
    __device__ float3 value(bool as_bytes) const {
        float3 c = {sum.x / total, sum.y / total, sum.z / total};
        return as_bytes ? float3{to_byte(c.x), to_byte(c.y), to_byte(c.z)} : c;
    }
};

__device__ Mean along_row(const Job& job, const Window& columns, int y, bool grey) {
    Mean mean;
    for (int x = columns.first; x < columns.end; x++) mean.add(columns.weight(x), pixel(job, x, y, grey));
    return mean;
}

__device__ void store(const Input& in, void* batch, const Job& job, int x, int y, float3 colour) {
    float values[3] = {in.bgr ? colour.z : colour.x, colour.y, in.bgr ? colour.x : colour.z};
    for (int c = 0; c < in.channels; c++) {
        float value = (in.rounds && !job.is_float ? to_byte(values[c]) : values[c]) * in.factor[c] + in.offset[c];
        size_t area = (size_t)in.width * in.height, at = (size_t)y * in.width + x;
        at = job.row * area * in.channels + (in.channels_first ? c * area + at : at * in.channels + c);
        if (in.is_float) ((float*)batch)[at] = value;
        else ((unsigned char*)batch)[at] = to_byte(value);
    }
}

// One thread for each pixel of each input. As torchvision does, it filters along the rows, rounds to bytes, and then
// filters down. Another order moves pixels by a grey level, and some classifiers' scores by more than FP16 does.
extern "C" __global__ void fit(const Job* jobs, const Input* input, void* batch) {
    __shared__ float3 filtered[TILE][TILE];
    __shared__ Job given;  // read once, since they may lie in the host's memory
    __shared__ Input wanted;
    if (threadIdx.x < sizeof(Job) / 4) ((int*)&given)[threadIdx.x] = ((const int*)(jobs + blockIdx.y))[threadIdx.x];
    if (threadIdx.x < sizeof(Input) / 4) ((int*)&wanted)[threadIdx.x] = ((const int*)input)[threadIdx.x];
    __syncthreads();
    const Job job = given;
    const Input in = wanted;
    int tiles = (in.width + TILE - 1) / TILE, left = blockIdx.x % tiles * TILE, top = blockIdx.x / tiles * TILE;
    int own_column = threadIdx.x % TILE, own_row = threadIdx.x / TILE, x = left + own_column, y = top + own_row;
    int width = job.orientation > 4 ? job.height : job.width, height = job.orientation > 4 ? job.width : job.height;
    bool has_column = x >= job.left && x < job.left + job.columns;
    bool inside = has_column && y >= job.top && y < job.top + job.rows;
    bool grey = in.channels == 1, as_bytes = in.lobes && !job.is_float;
    Window columns(job.x0, job.across, x - job.left, width, in.lobes);
    Window rows(job.y0, job.down, y - job.top, height, in.lobes);
    Mean mean;
    int highest = max(top - job.top, 0), lowest = min(top + TILE - job.top, job.rows) - 1;
    if (in.lobes && highest <= lowest) {  // The windows overlap, so the block filters each source row once for all.
        int first = Window(job.y0, job.down, highest, height, in.lobes).first;
        int end = Window(job.y0, job.down, lowest, height, in.lobes).end;
        for (int start = first; start < end; start += TILE) {
            int stop = min(start + TILE, end);
            if (has_column && start + own_row < stop)
                filtered[own_row][own_column] = along_row(job, columns, start + own_row, grey).value(as_bytes);
            __syncthreads();
            if (inside)
                for (int v = max(start, rows.first); v < min(stop, rows.end); v++)
                    mean.add(rows.weight(v), filtered[v - start][own_column]);
            __syncthreads();
        }
    } else if (inside) {
        for (int v = rows.first; v < rows.end; v++)
            mean.add(rows.weight(v), along_row(job, columns, v, grey).value(false));
    }
    if (x < in.width && y < in.height)
        store(in, batch, job, x, y, inside ? mean.value(as_bytes) : float3{in.fill[0], in.fill[1], in.fill[2]});
}

// The best of the scores that lie `inner` apart. A lone score is class 1 where it is over the threshold.
extern "C" __global__ void top_class(
    const float* scores, unsigned char* chosen, size_t count, size_t classes, size_t inner, size_t are_logits
) {
    size_t at = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (at >= count) return;
    const float* own = scores + at / inner * classes * inner + at % inner;
    int best = classes == 1 && own[0] > (are_logits ? 0.f : .5f);
    for (int c = 1; c < classes; c++)
        if (own[c * inner] > own[best * inner]) best = c;
    chosen[at] = best;
}
"""
)


def _compiler(result: tuple[Any, ...]) -> Any:
    if result[0]:
        raise gpu_error(result[0].name, out_of_memory=False)
    return result[-1]


@functools.cache
def compile_for(capability: tuple[int, int]) -> bytes:
    """Machine code, which needs no driver as new as the compiler."""
    program = _compiler(nvrtc.nvrtcCreateProgram(SOURCE.encode(), b"kernels.cu", 0, [], []))
    try:
        _compiler(nvrtc.nvrtcCompileProgram(program, 1, [b"--gpu-architecture=sm_%d%d" % capability]))
        code: bytes = b" " * _compiler(nvrtc.nvrtcGetCUBINSize(program))
        _compiler(nvrtc.nvrtcGetCUBIN(program, code))
        return code
    finally:
        nvrtc.nvrtcDestroyProgram(program)


class KernelModule:
    """Loaded on the calling thread's GPU."""

    def __init__(self, capability: tuple[int, int]) -> None:
        self._module = checked(driver.cuModuleLoadData(compile_for(capability)))
        self._functions = {
            name: checked(driver.cuModuleGetFunction(self._module, name.encode())) for name in ("fit", "top_class")
        }

    def launch(self, name: str, grid: tuple[int, int], stream: int, *arguments: int) -> None:
        """Every argument is an address or a size."""
        values = (ctypes.c_size_t * len(arguments))(*arguments)
        start = ctypes.addressof(values)
        pointers = (ctypes.c_size_t * len(arguments))(*range(start, start + ctypes.sizeof(values), 8))
        launch = holding_gil.library("libcuda.so.1", "nvcuda.dll").cuLaunchKernel
        function, queue = ctypes.c_void_p(int(self._functions[name])), ctypes.c_void_p(stream)
        if status := launch(function, *grid, 1, THREADS, 1, 1, 0, queue, pointers, None):
            checked((driver.CUresult(status),))

    def close(self) -> None:
        driver.cuModuleUnload(self._module)
