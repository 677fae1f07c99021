// Runs the `fit` kernel's source on the CPU. A block's threads take turns, each until its next barrier.
#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstddef>

#define __device__
#define __global__
#define __shared__ static

using std::max;
using std::min;
struct float3 { float x, y, z; };
static struct { unsigned x, y; } threadIdx, blockIdx, blockDim;
static void __syncthreads();

#include "kernels.cu"

constexpr int THREADS = TILE * TILE;
static ucontext_t scheduler, threads[THREADS];
static char stacks[THREADS][1 << 15];
static int waiting;
static struct { const Job* jobs; const Input* input; void* batch; } arguments;

static void __syncthreads() {
    waiting++;
    swapcontext(&threads[threadIdx.x], &scheduler);
}

// False where only some of a block's threads came to a barrier.
extern "C" bool launch(unsigned blocks, unsigned count, const Job* jobs, const Input* input, void* batch) {
    arguments = {jobs, input, batch};
    blockDim.x = THREADS;
    for (blockIdx.y = 0; blockIdx.y < count; blockIdx.y++)
        for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
            for (int n = 0; n < THREADS; n++) {
                getcontext(&threads[n]);
                threads[n].uc_stack = {.ss_sp = stacks[n], .ss_size = sizeof stacks[n]};
                threads[n].uc_link = &scheduler;
                makecontext(&threads[n], [] { fit(arguments.jobs, arguments.input, arguments.batch); }, 0);
            }
            do {
                waiting = 0;
                for (int n = 0; n < THREADS; n++) {
                    threadIdx.x = blockIdx.x % 2 ? n : THREADS - 1 - n;  // both orders, so that a missing barrier shows
                    swapcontext(&scheduler, &threads[threadIdx.x]);
                }
            } while (waiting == THREADS);
            if (waiting) return false;
        }
    return true;
}
