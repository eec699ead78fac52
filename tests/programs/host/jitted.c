// The code that own_jit.c loads.
int jitted(int number) {
  return 2 * number + 2;
}
