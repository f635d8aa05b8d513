#include "text/decimal.h"

// A double holds so many digits and their power of ten exactly, so one division rounds as a full parser does.
enum { MOST_DIGITS = 15 };
static const double POWERS_OF_TEN[] = {1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                       1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};

Decimal short_decimal(Bytes text) {
    bool is_negative = text.size && text.data[0] == '-', has_point = false;
    int64_t number = 0;
    int digits = 0, decimals = 0;
    for (size_t at = is_negative; at < text.size; at++) {
        uint8_t letter = text.data[at];
        if (letter == '.' && !has_point) {
            has_point = true;
            continue;
        }
        if (letter < '0' || letter > '9' || ++digits > MOST_DIGITS)
            return (Decimal){0};
        number = 10 * number + (letter - '0');
        decimals += has_point;
    }
    if (!digits)
        return (Decimal){0};
    double value = (double)number / POWERS_OF_TEN[decimals];
    bool starts_with_zero = text.data[is_negative] == '0';
    int shape = digits | decimals << 4 | has_point << 8 | is_negative << 9 | starts_with_zero << 10;
    return (Decimal){is_negative ? -value : value, shape};
}
