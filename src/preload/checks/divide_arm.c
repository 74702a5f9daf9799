/* ARMv5 cannot divide. The compiler's own routines come with a hidden memcpy() and its kin, which
 * would keep the checkers' from being exported. */
#include <stdint.h>

#ifdef __arm__

uint64_t __aeabi_uidivmod(uint32_t number, uint32_t divisor);
uint32_t __aeabi_uidiv(uint32_t number, uint32_t divisor);

/* The quotient is in the first register, and the remainder in the second. */
uint64_t __aeabi_uidivmod(uint32_t number, uint32_t divisor)
{
    union {
        uint32_t words[2];
        uint64_t both;
    } result = {{0, number}};
    for (int shift = 31; shift >= 0; shift--) {
        if (result.words[1] >> shift >= divisor) {
            result.words[1] -= divisor << shift;
            result.words[0] |= 1U << shift;
        }
    }
    return result.both;
}

uint32_t __aeabi_uidiv(uint32_t number, uint32_t divisor)
{
    const union {
        uint64_t both;
        uint32_t words[2];
    } result = {__aeabi_uidivmod(number, divisor)};
    return result.words[0];
}

#endif
