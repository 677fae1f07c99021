"""Our own CUDA kernels, compiled for the GPU at hand."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

from cuda.bindings import driver, nvrtc

from .. import holding_gil
from ..cuda import gpu_error
from ..with_cuda_bindings import checked

THREADS = 256
SPAN = 2048  # source pixels of one row that a block holds at a time
SOURCE = (
    f"#define SPAN {SPAN}\n"
    + r"""
struct Job {  // as fitting.JOB packs it
    const unsigned char *pixels, *chroma;
    int width, height, pitch, channels, orientation, is_float, row;
    int left, top, columns, rows;  // the part of the input that the image covers
    float x0, y0, across, down;    // where that part starts on the upright image, and its steps there
    float black, gain, red_v, green_u, green_v, blue_u;
    int unused;
};

struct Input {  // as fitting.INPUT packs it
    int width, height, channels, channels_first, bgr, lobes, rounds, is_float;
    float factor[3], offset[3], fill[3];
};

__device__ float to_byte(float value) { return floorf(fminf(fmaxf(value, 0.f), 255.f) + .5f); }

__device__ float3 pixel(const Job& job, int x, int y, bool grey) {
    int o = job.orientation;
    if (o > 4) { int swapped = x; x = y; y = swapped; }
    if (o == 2 || o == 3 || o == 7 || o == 8) x = job.width - 1 - x;
    if (o == 3 || o == 4 || o == 6 || o == 7) y = job.height - 1 - y;
    const unsigned char* line = job.pixels + (size_t)y * job.pitch;
    int at = x * job.channels, next = job.channels == 3;
    float3 c;
    if (job.chroma) {
        const unsigned char* uv = job.chroma + (size_t)(y / 2) * job.pitch + (x & ~1);
        float luma = (line[x] - job.black) * job.gain, u = uv[0] - 128.f, v = uv[1] - 128.f;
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

__device__ void store(const Input& in, void* batch, const Job& job, int x, int y, float3 colour) {
    float values[3] = {in.bgr ? colour.z : colour.x, colour.y, in.bgr ? colour.x : colour.z};
    for (int c = 0; c < in.channels; c++) {
        bool is_byte = (in.rounds || in.lobes == 2) && !job.is_float;  // a cubic overshoots
        float value = (is_byte ? to_byte(values[c]) : values[c]) * in.factor[c] + in.offset[c];
        size_t area = (size_t)in.width * in.height, at = (size_t)y * in.width + x;
        at = job.row * area * in.channels + (in.channels_first ? c * area + at : at * in.channels + c);
        if (in.is_float) ((float*)batch)[at] = value;
        else ((unsigned char*)batch)[at] = to_byte(value);
    }
}

// One block for each row of each input. It filters down first, so that neighbouring threads read neighbouring bytes.
extern "C" __global__ void fit(const Job* jobs, const Input* input, void* batch) {
    __shared__ float3 line[SPAN];
    __shared__ Job given;  // read once, since they may lie in the host's memory
    __shared__ Input wanted;
    if (threadIdx.x < sizeof(Job) / 4) ((int*)&given)[threadIdx.x] = ((const int*)(jobs + blockIdx.y))[threadIdx.x];
    if (threadIdx.x < sizeof(Input) / 4) ((int*)&wanted)[threadIdx.x] = ((const int*)input)[threadIdx.x];
    __syncthreads();
    const Job job = given;
    const Input in = wanted;
    int y = blockIdx.x;
    bool inside = y >= job.top && y < job.top + job.rows;
    for (int x = threadIdx.x; x < in.width; x += blockDim.x)
        if (!inside || x < job.left || x >= job.left + job.columns)
            store(in, batch, job, x, y, {in.fill[0], in.fill[1], in.fill[2]});
    if (!inside) return;
    int width = job.orientation > 4 ? job.height : job.width, height = job.orientation > 4 ? job.width : job.height;
    Window rows(job.y0, job.down, y - job.top, height, in.lobes);
    float step = fmaxf(job.across, 1.f);
    int at_once = max((int)((SPAN - 4) / step) - 2 * max(in.lobes, 1), 1);
    for (int start = 0; start < job.columns; start += at_once) {
        int stop = min(start + at_once, job.columns);
        int first = Window(job.x0, job.across, start, width, in.lobes).first;
        int end = Window(job.x0, job.across, stop - 1, width, in.lobes).end;
        for (int x = first + threadIdx.x; x < end; x += blockDim.x) {
            float3 sum = {0, 0, 0};
            float total = 0;
            for (int v = rows.first; v < rows.end; v++) {
                float w = rows.weight(v);
                float3 c = pixel(job, x, v, in.channels == 1);
                sum = {sum.x + w * c.x, sum.y + w * c.y, sum.z + w * c.z};
                total += w;
            }
            line[x - first] = {sum.x / total, sum.y / total, sum.z / total};
        }
        __syncthreads();
        for (int x = start + threadIdx.x; x < stop; x += blockDim.x) {
            Window columns(job.x0, job.across, x, width, in.lobes);
            float3 sum = {0, 0, 0};
            float total = 0;
            for (int u = columns.first; u < columns.end; u++) {
                float w = columns.weight(u);
                float3 c = line[u - first];
                sum = {sum.x + w * c.x, sum.y + w * c.y, sum.z + w * c.z};
                total += w;
            }
            store(in, batch, job, job.left + x, y, {sum.x / total, sum.y / total, sum.z / total});
        }
        __syncthreads();
    }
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
