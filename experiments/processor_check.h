// A build is tuned to the machine that made it, which on a cluster may be newer than the one that
// runs it. Including this in a program's main file ends it there with a message, not with SIGILL.
#pragma once

#include <sys/auxv.h>
#include <unistd.h>

#include <cstdio>

// The check itself may use only what every processor has.
#if defined(__x86_64__)
#define SYNCLAB_ANY_PROCESSOR gnu::target("arch=x86-64")
#else
#define SYNCLAB_ANY_PROCESSOR
#endif

// Where the compiler may use a feature, its macro becomes 1. Elsewhere it stays a name.
#define SYNCLAB_TEXT(value) #value
#define SYNCLAB_NEED(macro, name, present) need_feature(SYNCLAB_TEXT(macro), name, present, oldest)
#define SYNCLAB_NEED_X86(macro, name) SYNCLAB_NEED(macro, name, __builtin_cpu_supports(name) != 0)

namespace synclab {

[[SYNCLAB_ANY_PROCESSOR]] static void need_feature(const char* macro, const char* name,
                                                   bool present, const char* oldest) {
  if (macro[0] != '1' || present) return;
  std::fprintf(stderr,
               "synclab: this build needs %s, which this node's processor lacks; build it on this "
               "node, or with: make ARCH=-march=%s\n",
               name, oldest);
  ::_exit(2);
}

// Runs before all other start-up code.
[[gnu::constructor(101), SYNCLAB_ANY_PROCESSOR]] static void require_processor() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  const char* oldest = __builtin_cpu_supports("avx2") != 0 ? "x86-64-v3" : "x86-64";
  SYNCLAB_NEED_X86(__SSE4_2__, "sse4.2");
  SYNCLAB_NEED_X86(__AVX__, "avx");
  SYNCLAB_NEED_X86(__AVX2__, "avx2");
  SYNCLAB_NEED_X86(__FMA__, "fma");
  SYNCLAB_NEED_X86(__BMI2__, "bmi2");
  SYNCLAB_NEED_X86(__AVX512F__, "avx512f");
  SYNCLAB_NEED_X86(__AVX512VL__, "avx512vl");
  SYNCLAB_NEED_X86(__AVX512BW__, "avx512bw");
  SYNCLAB_NEED_X86(__AVX512DQ__, "avx512dq");
  SYNCLAB_NEED_X86(__AVX512VNNI__, "avx512vnni");
  SYNCLAB_NEED_X86(__AVX512VBMI__, "avx512vbmi");
  SYNCLAB_NEED_X86(__AVX512VBMI2__, "avx512vbmi2");
  SYNCLAB_NEED_X86(__AVX512VPOPCNTDQ__, "avx512vpopcntdq");
  SYNCLAB_NEED_X86(__AVX512BF16__, "avx512bf16");
  SYNCLAB_NEED_X86(__GFNI__, "gfni");
#if !defined(__clang__) && __GNUC__ >= 12
  SYNCLAB_NEED_X86(__AVXVNNI__, "avxvnni");
  SYNCLAB_NEED_X86(__AVX512FP16__, "avx512fp16");
#endif
#elif defined(__aarch64__)
  const char* oldest = "armv8-a";
  SYNCLAB_NEED(__ARM_FEATURE_ATOMICS, "lse", (::getauxval(AT_HWCAP) & HWCAP_ATOMICS) != 0);
  SYNCLAB_NEED(__ARM_FEATURE_DOTPROD, "dotprod", (::getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0);
  SYNCLAB_NEED(__ARM_FEATURE_SVE, "sve", (::getauxval(AT_HWCAP) & HWCAP_SVE) != 0);
  SYNCLAB_NEED(__ARM_FEATURE_SVE2, "sve2", (::getauxval(AT_HWCAP2) & HWCAP2_SVE2) != 0);
#endif
}

}  // namespace synclab
