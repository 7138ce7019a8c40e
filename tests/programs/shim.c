// Another library that wraps a launch, and asks the driver for the real function.
#include <dlfcn.h>

int cuLaunchKernelEx(void *config, void *function, void *arguments, void *extra) {
  int (*real)(void *, void *, void *, void *);
  int (*look_up)(const char *, void *, int, unsigned long long, void *) =
      dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2");
  look_up("cuLaunchKernelEx", &real, 12000, 0, 0);
  return real(config, function, arguments, extra);
}
