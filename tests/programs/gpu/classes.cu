// nvcc -g -G -arch=sm_90. Virtual calls, class templates, operators and function pointers. Thread 9 traps at the bottom.
template <typename T, int Size> struct Ring {
  T items[Size];
  int head;
  __device__ void push(T item) {
    items[head] = item;
    head = (head + 1) % Size;
  }
};

struct Point {
  float x, y;
  __device__ Point operator+(const Point &other) const { return {x + other.x, y + other.y}; }
};

__device__ int give_up(int code) {
  if (code == 9) __trap();
  return code;
}

struct Figure {
  Point centre;
  __device__ virtual float area(int (*report)(int)) const = 0;
};

struct Square : Figure {
  float side;
  __device__ float area(int (*report)(int)) const override {
    float result = side * side;
    return result + report(threadIdx.x);
  }
};

__device__ float measure(const Figure &figure, const char *label) {
  char initial = label[0];
  return figure.area(give_up) + initial + label[1];
}

__global__ void classes(float *out) {
  Ring<short, 3> shorts = {};
  Ring<Point, 2> points = {};
  for (int turn = 0; turn < 4; turn++) shorts.push(turn + threadIdx.x);
  points.push(Point{1, 2} + Point{0.5f, float(threadIdx.x)});
  Square square;
  square.centre = points.items[0];
  square.side = threadIdx.x;
  out[threadIdx.x] = measure(square, "square") + shorts.head;
}

int main() {
  float *out;
  cudaMalloc(&out, 32 * sizeof(float));
  classes<<<1, 32>>>(out);
  return cudaDeviceSynchronize();
}
