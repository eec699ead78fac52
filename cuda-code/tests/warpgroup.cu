// A kernel for sm_90a that changes its count of registers and runs two matrix products. It is only compiled, never run.
#define PRODUCT "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %5, 1, 1, 1, 0, 0;"

extern "C" __global__ __launch_bounds__(256, 1) void products(float4 *p, unsigned long long a, unsigned long long b) {
  if (threadIdx.x < 128) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
    return;
  }
  asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
  float4 v = p[threadIdx.x];
  asm volatile("wgmma.fence.sync.aligned;" PRODUCT "add.u64 %4, %4, 2;" PRODUCT
               "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
               : "+f"(v.x), "+f"(v.y), "+f"(v.z), "+f"(v.w), "+l"(a) : "l"(b));
  p[threadIdx.x] = v;
}
