// Launches `fill` of a cubin through the driver's own functions:  through_driver CUBIN past|freed|fixed
#include <stdio.h>
#include <string.h>

int cuInit(int), cuMemAlloc_v2(void **, size_t), cuMemFree_v2(void *), cuModuleLoadData(void **, void *);
int cuModuleGetFunction(void **, void *, const char *), cuFuncGetParamInfo(void *, size_t, size_t *, size_t *);
int cuLaunchKernel(void *, int, int, int, int, int, int, int, void *, void **, void **);

int main(int, char **words) {
  static char image[1 << 20];
  void *module, *fill, *cells, *neighbour;
  int count = strcmp(words[2], "past") ? 128 : 129;
  size_t parameters = 0, ignored;
  fread(image, 1, sizeof image, fopen(words[1], "rb"));
  cuInit(0), cuModuleLoadData(&module, image), cuModuleGetFunction(&fill, module, "_Z4fillPfi");
  while (cuFuncGetParamInfo(fill, parameters, &ignored, &ignored) == 0) parameters++;
  cuMemAlloc_v2(&cells, 512);  // allocates
  cuMemAlloc_v2(&neighbour, 512);
  if (!strcmp(words[2], "freed")) cuMemFree_v2(cells);  // frees
  void *arguments[] = {&cells, &count};
  for (int turn = 0; turn < 3; turn++)
    cuLaunchKernel(fill, 1, 1, 1, 160, 1, 1, 0, NULL, arguments, NULL);  // launches
  printf("%zu parameters\n", parameters);
}
