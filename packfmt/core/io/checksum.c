#include "io/checksum.h"

// The numbers and steps are those of the XXH3 specification.
enum { SECRET_BYTES = 192, STRIPES_IN_A_BLOCK = 16, BLOCK_BYTES = STRIPES_IN_A_BLOCK * STRIPE_BYTES };

static const uint64_t SECRET_WORDS[SECRET_BYTES / 8] = {
    0xBE4BA423396CFEB8, 0x1CAD21F72C81017C, 0xDB979083E96DD4DE, 0x1F67B3B7A4A44072, 0x78E5C0CC4EE679CB,
    0x2172FFCC7DD05A82, 0x8E2443F7744608B8, 0x4C263A81E69035E0, 0xCB00C391BB52283C, 0xA32E531B8B65D088,
    0x4EF90DA297486471, 0xD8ACDEA946EF1938, 0x3F349CE33F76FAA8, 0x1D4F0BC7C7BBDCF9, 0x3159B4CD4BE0518A,
    0x647378D9C97E9FC8, 0xC3EBD33483ACC5EA, 0xEB6313FAFFA081C5, 0x49DAF0B751DD0D17, 0x9E68D429265516D3,
    0xFCA1477D58BE162B, 0xCE31D07AD1B8F88F, 0x280416958F3ACB45, 0x7E404BBBCAFBD7AF,
};
static const uint8_t *const SECRET = (const uint8_t *)SECRET_WORDS;

static const uint64_t PRIMES_32[3] = {0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D};
static const uint64_t PRIMES_64[5] = {0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0x85EBCA77C2B2AE63,
                                      0x27D4EB2F165667C5};

static uint64_t fold_product(uint64_t a, uint64_t b) {
    __uint128_t product = (__uint128_t)a * b;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static uint64_t rotate(uint64_t value, int bits) { return value << bits | value >> (64 - bits); }

static uint64_t avalanche(uint64_t hash) {
    hash = (hash ^ hash >> 37) * 0x165667919E3779F9;
    return hash ^ hash >> 32;
}

static uint64_t up_to_3_bytes(const uint8_t *data, size_t size, uint64_t seed) {
    uint64_t hash = seed ^ SECRET_WORDS[7] ^ SECRET_WORDS[8];
    if (size) {
        uint64_t packed = data[size - 1] | size << 8 | data[0] << 16 | (uint32_t)data[size / 2] << 24;
        hash = packed ^ ((load_32(SECRET) ^ load_32(SECRET + 4)) + seed);
    }
    hash = (hash ^ hash >> 33) * PRIMES_64[1];
    hash = (hash ^ hash >> 29) * PRIMES_64[2];
    return hash ^ hash >> 32;
}

static uint64_t up_to_8_bytes(const uint8_t *data, size_t size, uint64_t seed) {
    const uint64_t factor = 0x9FB21C651E98DF25;
    seed ^= (uint64_t)__builtin_bswap32(seed) << 32;
    uint64_t packed = (uint64_t)load_32(data) << 32 | load_32(data + size - 4);
    uint64_t hash = packed ^ ((SECRET_WORDS[1] ^ SECRET_WORDS[2]) - seed);
    hash = (hash ^ rotate(hash, 49) ^ rotate(hash, 24)) * factor;
    hash = (hash ^ ((hash >> 35) + size)) * factor;
    return hash ^ hash >> 28;
}

static uint64_t up_to_16_bytes(const uint8_t *data, size_t size, uint64_t seed) {
    uint64_t low = load_64(data) ^ ((SECRET_WORDS[3] ^ SECRET_WORDS[4]) + seed);
    uint64_t high = load_64(data + size - 8) ^ ((SECRET_WORDS[5] ^ SECRET_WORDS[6]) - seed);
    return avalanche(size + __builtin_bswap64(low) + high + fold_product(low, high));
}

static uint64_t mix_16_bytes(const uint8_t *data, size_t secret_at, uint64_t seed) {
    const uint8_t *secret = SECRET + secret_at;
    return fold_product(load_64(data) ^ (load_64(secret) + seed), load_64(data + 8) ^ (load_64(secret + 8) - seed));
}

static uint64_t up_to_128_bytes(const uint8_t *data, size_t size, uint64_t seed) {
    uint64_t hash = size * PRIMES_64[0];
    for (size_t at = 0; 2 * at < size; at += 16)
        hash += mix_16_bytes(data + at, 2 * at, seed) + mix_16_bytes(data + size - 16 - at, 2 * at + 16, seed);
    return avalanche(hash);
}

static uint64_t up_to_240_bytes(const uint8_t *data, size_t size, uint64_t seed) {
    uint64_t hash = size * PRIMES_64[0];
    for (size_t at = 0; at < 128; at += 16)
        hash += mix_16_bytes(data + at, at, seed);
    hash = avalanche(hash);
    for (size_t at = 128; at + 16 <= size; at += 16)
        hash += mix_16_bytes(data + at, at - 128 + 3, seed);
    return avalanche(hash + mix_16_bytes(data + size - 16, 119, seed));
}

static uint64_t many_bytes(const Kernels *kernels, const uint8_t *data, size_t size, uint64_t seed) {
    uint64_t words[SECRET_BYTES / 8];
    for (int at = 0; at < SECRET_BYTES / 8; at += 2) {
        words[at] = SECRET_WORDS[at] + seed;
        words[at + 1] = SECRET_WORDS[at + 1] - seed;
    }
    const uint8_t *secret = (const uint8_t *)words;
    uint64_t sums[8] = {PRIMES_32[2], PRIMES_64[0], PRIMES_64[1], PRIMES_64[2],
                        PRIMES_64[3], PRIMES_32[1], PRIMES_64[4], PRIMES_32[0]};
    size_t done = 0;
    for (; size - done > BLOCK_BYTES; done += BLOCK_BYTES) {
        kernels->add_stripes(sums, data + done, secret, STRIPES_IN_A_BLOCK);
        for (int at = 0; at < 8; at++)
            sums[at] = (sums[at] ^ sums[at] >> 47 ^ words[STRIPES_IN_A_BLOCK + at]) * PRIMES_32[0];
    }
    kernels->add_stripes(sums, data + done, secret, (size - done - 1) / STRIPE_BYTES);
    kernels->add_stripes(sums, data + size - STRIPE_BYTES, secret + SECRET_BYTES - STRIPE_BYTES - 7, 1);
    uint64_t hash = size * PRIMES_64[0];
    for (int at = 0; at < 8; at += 2)
        hash += fold_product(sums[at] ^ load_64(secret + 11 + 8 * at), sums[at + 1] ^ load_64(secret + 19 + 8 * at));
    return avalanche(hash);
}

uint64_t checksum(const Kernels *kernels, Bytes bytes, uint64_t seed) {
    if (bytes.size > 240)
        return many_bytes(kernels, bytes.data, bytes.size, seed);
    if (bytes.size > 128)
        return up_to_240_bytes(bytes.data, bytes.size, seed);
    if (bytes.size > 16)
        return up_to_128_bytes(bytes.data, bytes.size, seed);
    if (bytes.size > 8)
        return up_to_16_bytes(bytes.data, bytes.size, seed);
    if (bytes.size > 3)
        return up_to_8_bytes(bytes.data, bytes.size, seed);
    return up_to_3_bytes(bytes.data, bytes.size, seed);
}
