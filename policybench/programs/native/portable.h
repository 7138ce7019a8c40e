// glibc 2.32 and 2.34 moved these functions, and gave them new versions. Their first versions let
// a library that was built on a new system load on an old one.
#pragma once

#if defined(__x86_64__)
#define FIRST_GLIBC "GLIBC_2.2.5"
__asm__(".symver dladdr1,dladdr1@GLIBC_2.3.3");
#else
#define FIRST_GLIBC "GLIBC_2.17"
__asm__(".symver dladdr1,dladdr1@GLIBC_2.17");
#endif

#define FIRST_VERSION(name) __asm__(".symver " #name "," #name "@" FIRST_GLIBC);
FIRST_VERSION(dladdr)
FIRST_VERSION(dlclose)
FIRST_VERSION(dlerror)
FIRST_VERSION(dlopen)
FIRST_VERSION(dlvsym)
FIRST_VERSION(pthread_create)
FIRST_VERSION(pthread_detach)
FIRST_VERSION(pthread_mutex_timedlock)
FIRST_VERSION(pthread_mutex_trylock)
FIRST_VERSION(pthread_sigmask)
