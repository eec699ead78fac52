// nvcc -g -G -arch=sm_90 -maxrregcount=24. A tiled product, short of registers so that values spill.
// Thread (3,5) of block (1,1) traps in the second tile, three scopes deep.
constexpr int TILE = 8;
typedef double Real;
struct Matrix { Real *cells; int width; };

__device__ Real &at(Matrix matrix, int row, int column) { return matrix.cells[row * matrix.width + column]; }

__global__ void count_up(Matrix matrix) { matrix.cells[threadIdx.x] = threadIdx.x; }

__global__ void multiply(Matrix left, Matrix right, Matrix product, const Real scale) {
  __shared__ Real left_tile[TILE][TILE], right_tile[TILE][TILE];
  const int row = blockIdx.y * TILE + threadIdx.y, column = blockIdx.x * TILE + threadIdx.x;
  Real sum = 0, least = 1e9, most = -1e9, squares = 0;
  for (int start = 0; start < left.width; start += TILE) {
    left_tile[threadIdx.y][threadIdx.x] = at(left, row, start + threadIdx.x);
    right_tile[threadIdx.y][threadIdx.x] = at(right, start + threadIdx.y, column);
    __syncthreads();
    for (int k = 0; k < TILE; k++) {
      Real term = left_tile[threadIdx.y][k] * right_tile[k][threadIdx.x];
      {
        int row = -k;
        if (start == TILE && row == -2 && column == 11 && blockIdx.y == 1 && threadIdx.y == 5) __trap();
        squares += term * term + row * 0;
      }
      sum += term, least = term < least ? term : least, most = term > most ? term : most;
    }
    __syncthreads();
  }
  at(product, row, column) = sum * scale + (least + most + squares) * 0;
}

int main() {
  Real *cells;
  cudaMalloc(&cells, 2 * 256 * sizeof(Real));
  Matrix input{cells, 16}, product{cells + 256, 16};
  count_up<<<1, 256>>>(input);
  multiply<<<dim3(2, 2), dim3(TILE, TILE)>>>(input, input, product, 0.5);
  return cudaDeviceSynchronize();
}
