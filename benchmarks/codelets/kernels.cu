// The same as the functions of these names in kernels.py.
__global__ void diffuse(int rows, int columns, const float* x, float* y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, row = i / columns, column = i % columns;
    if (row > 0 && row < rows - 1 && column > 0 && column < columns - 1)
        y[i] += 0.1f * (x[i - columns] + x[i + columns] + x[i - 1] + x[i + 1]);
}

__global__ void settle(int rows, int columns, const float* x, float* y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= rows * columns) return;
    float value = y[i];
    for (int step = 0; step < 8; step++) value = sqrtf(value + x[i]);
    y[i] = value;
}
