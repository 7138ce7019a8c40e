extern "C" __global__ void broken(unsigned* out) {
  out[0] = undeclared;
}
