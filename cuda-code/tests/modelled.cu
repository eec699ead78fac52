// Kernels whose every instruction the model knows. Each lane reads `in[lane]` on, and writes a row of `out`.
#define ALL 0xffffffffu

extern "C" __global__ void floats(const float *in, float *out) {
  float x = in[threadIdx.x], y = in[threadIdx.x + 1], z = in[threadIdx.x + 2];
  float *row = out + 16 * threadIdx.x;
  row[0] = __fadd_rn(x, -fabsf(y));
  row[1] = __fmul_rn(-x, 2.5f);
  row[2] = __fmaf_rn(-x, y, -z);
  row[3] = __fmaf_rn(x, fabsf(y), 1.5f);
  row[4] = __saturatef(__fadd_rn(x, y));
  row[5] = fminf(x, -y);
  row[6] = fmaxf(x, 0.25f);
  row[7] = fabsf(x) > y ? y : z;
  row[8] = __int2float_rn(__float_as_int(x));
  row[9] = __uint2float_ru(__float_as_uint(y));
  row[10] = __int_as_float(__float2int_rz(x));
  row[11] = __int_as_float(__float2int_rn(y));
  row[12] = __int_as_float(__float2int_rd(z));
  row[13] = __uint_as_float(__float2uint_ru(x));
}

extern "C" __global__ void exchanges(const int *in, int *out) {
  int lane = threadIdx.x, own = in[lane];
  int *row = out + 16 * lane;
  row[0] = __shfl_sync(ALL, own, 5);
  row[1] = __shfl_sync(ALL, own, lane + 3, 8);
  row[2] = __shfl_up_sync(ALL, own, 2);
  row[3] = __shfl_up_sync(ALL, own, 1, 4);
  row[4] = __shfl_down_sync(ALL, own, 3, 16);
  row[5] = __shfl_xor_sync(ALL, own, 9);
  row[6] = __ballot_sync(ALL, own < 0);
  row[7] = __all_sync(ALL, own < 0) + 2 * __any_sync(ALL, own < 0) + 4 * __all_sync(ALL, own != 1);
}

extern "C" __global__ void transfers(const int *in, int *out) {
  __shared__ short halves[32];
  int lane = threadIdx.x, total = 0;
  int *row = out + 16 * lane;
  halves[lane] = in[lane] >> 12;
  __syncwarp();
  ((int4 *)row)[1] = ((const int4 *)in)[lane % 8];
  row[0] = ((const signed char *)in)[4 * lane + 3];
  row[1] = ((const unsigned short *)in)[2 * lane + 1];
  row[2] = halves[31 - lane];
#pragma unroll 1
  for (int i = 0; i < 30; i++) total = total * 3 + (in[i] ^ lane);
  row[3] = total;
}
