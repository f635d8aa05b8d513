// Vectors of LANES lanes, each of 16 bytes. No operation mixes lanes, so one source serves every width.
// Only what the compiler's vector types cannot say, or say slowly, is written for each CPU.
#pragma once

#include "common.h"

enum { VECTOR_BYTES = 16 * LANES };

typedef uint8_t u8s __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t i16s __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t u16s __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t i32s __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t u32s __attribute__((vector_size(VECTOR_BYTES)));
typedef float floats __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t u64s __attribute__((vector_size(VECTOR_BYTES)));

#if defined(__x86_64__)

#if LANES == 4
#define INTRINSIC(name, a, b) _mm512_##name((__m512i)(a), (__m512i)(b))
#elif LANES == 2
#define INTRINSIC(name, a, b) _mm256_##name((__m256i)(a), (__m256i)(b))
#else
#define INTRINSIC(name, a, b) _mm_##name((__m128i)(a), (__m128i)(b))
#endif

// Items of 8, 16, 32 or 64 bits from `a` and `b` in turn, from the first or the second half of each lane.
#define ZIP_FIRST(bits, a, b) ((u8s)INTRINSIC(unpacklo_epi##bits, a, b))
#define ZIP_SECOND(bits, a, b) ((u8s)INTRINSIC(unpackhi_epi##bits, a, b))

// The bytes that `places` names in each lane. NONE gives a zero.
ALWAYS_INLINE u8s pick(u8s bytes, u8s places) { return (u8s)INTRINSIC(shuffle_epi8, bytes, places); }

// Multiply signed 16-bit items, and add the products two by two.
ALWAYS_INLINE u32s multiply_pairs(u8s a, u8s b) { return (u32s)INTRINSIC(madd_epi16, a, b); }

// The products of signed 16-bit items, in units of 2^15 and rounded.
ALWAYS_INLINE i16s multiply_rounding(i16s a, i16s b) { return (i16s)INTRINSIC(mulhrs_epi16, a, b); }

// The low half of each item times its high half.
ALWAYS_INLINE u64s multiply_halves(u64s a) { return (u64s)INTRINSIC(mul_epu32, a, a >> 32); }

// Both saturate. Each lane gets the items of `a`, then those of `b`.
ALWAYS_INLINE i16s narrow_to_16(i32s a, i32s b) { return (i16s)INTRINSIC(packs_epi32, a, b); }
ALWAYS_INLINE u8s narrow_to_8(i16s a, i16s b) { return (u8s)INTRINSIC(packus_epi16, a, b); }

#else

#define ZIP_FIRST(bits, a, b) ((u8s)vzip1q_u##bits((Items##bits)(a), (Items##bits)(b)))
#define ZIP_SECOND(bits, a, b) ((u8s)vzip2q_u##bits((Items##bits)(a), (Items##bits)(b)))
typedef uint8x16_t Items8;
typedef uint16x8_t Items16;
typedef uint32x4_t Items32;
typedef uint64x2_t Items64;

ALWAYS_INLINE u8s pick(u8s bytes, u8s places) { return (u8s)vqtbl1q_u8((Items8)bytes, (Items8)places); }

ALWAYS_INLINE u32s multiply_pairs(u8s a, u8s b) {
    int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
    return (u32s)vpaddq_u32((Items32)vmull_s16(vget_low_s16(x), vget_low_s16(y)), (Items32)vmull_high_s16(x, y));
}

ALWAYS_INLINE i16s multiply_rounding(i16s a, i16s b) { return (i16s)vqrdmulhq_s16((int16x8_t)a, (int16x8_t)b); }

ALWAYS_INLINE u64s multiply_halves(u64s a) {
    return (u64s)vmull_u32(vmovn_u64((Items64)a), vshrn_n_u64((Items64)a, 32));
}

ALWAYS_INLINE i16s narrow_to_16(i32s a, i32s b) {
    return (i16s)vqmovn_high_s32(vqmovn_s32((int32x4_t)a), (int32x4_t)b);
}

ALWAYS_INLINE u8s narrow_to_8(i16s a, i16s b) { return (u8s)vqmovun_high_s16(vqmovun_s16((int16x8_t)a), (int16x8_t)b); }

#endif

enum { NONE = 0x80 };

ALWAYS_INLINE u8s load(const void *from) {
    u8s vector;
    memcpy(&vector, from, sizeof vector);
    return vector;
}

ALWAYS_INLINE void store(void *to, u8s vector) { memcpy(to, &vector, sizeof vector); }

// `load_lanes` has an address for each lane.
#if LANES == 4
#define IN_EACH_LANE(...) ((u8s){__VA_ARGS__, __VA_ARGS__, __VA_ARGS__, __VA_ARGS__})

ALWAYS_INLINE u8s load_lanes(const void *const from[LANES]) {
    __m512i vector = _mm512_inserti32x4(_mm512_castsi128_si512(_mm_loadu_si128(from[0])), _mm_loadu_si128(from[1]), 1);
    vector = _mm512_inserti32x4(vector, _mm_loadu_si128(from[2]), 2);
    return (u8s)_mm512_inserti32x4(vector, _mm_loadu_si128(from[3]), 3);
}

// The intrinsic takes only a constant.
ALWAYS_INLINE void store_lane(void *to, u8s vector, int lane) {
    __m512i all = (__m512i)vector;
    if (lane < 2)
        _mm_storeu_si128(to, lane ? _mm512_extracti32x4_epi32(all, 1) : _mm512_castsi512_si128(all));
    else
        _mm_storeu_si128(to, lane == 2 ? _mm512_extracti32x4_epi32(all, 2) : _mm512_extracti32x4_epi32(all, 3));
}
#elif LANES == 2
#define IN_EACH_LANE(...) ((u8s){__VA_ARGS__, __VA_ARGS__})

ALWAYS_INLINE u8s load_lanes(const void *const from[LANES]) {
    __m256i vector = _mm256_castsi128_si256(_mm_loadu_si128(from[0]));
    return (u8s)_mm256_inserti128_si256(vector, _mm_loadu_si128(from[1]), 1);
}

ALWAYS_INLINE void store_lane(void *to, u8s vector, int lane) {
    _mm_storeu_si128(to, lane ? _mm256_extracti128_si256((__m256i)vector, 1) : _mm256_castsi256_si128((__m256i)vector));
}
#else
#define IN_EACH_LANE(...) ((u8s){__VA_ARGS__})

ALWAYS_INLINE u8s load_lanes(const void *const from[LANES]) { return load(from[0]); }

ALWAYS_INLINE void store_lane(void *to, u8s vector, int lane __attribute__((unused))) { store(to, vector); }
#endif

// Each lane from `step` bytes after the one before.
ALWAYS_INLINE u8s load_apart(const void *first, size_t step) {
    const void *from[LANES];
    UNROLLED for (int lane = 0; lane < LANES; lane++) from[lane] = (const uint8_t *)first + lane * step;
    return load_lanes(from);
}

// Two factors for `multiply_pairs`, repeated.
ALWAYS_INLINE u8s pair_of(int16_t a, int16_t b) {
    return (u8s)((u32s){0} + ((uint16_t)a | (uint32_t)(uint16_t)b << 16));
}

ALWAYS_INLINE u8s pair_at(const int16_t *factors) { return (u8s)((u32s){0} + load_32(factors)); }

// The first or the second half of each lane's bytes, as 16-bit items.
ALWAYS_INLINE i16s widen(u8s bytes, int half) {
    return (i16s)(half ? ZIP_SECOND(8, bytes, (u8s){0}) : ZIP_FIRST(8, bytes, (u8s){0}));
}

// Sums are unsigned so that they may wrap round, and are signed from here on.
ALWAYS_INLINE i16s scale_down(u32s a, u32s b, int shift) { return narrow_to_16((i32s)a >> shift, (i32s)b >> shift); }

// Four pixels of four bytes in each lane become twelve bytes.
ALWAYS_INLINE u8s drop_fourth_bytes(u8s pixels) {
    return pick(pixels, IN_EACH_LANE(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, NONE, NONE, NONE, NONE));
}
