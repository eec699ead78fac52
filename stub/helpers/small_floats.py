import math

# Each type has this many bits of exponent and of fraction.
_SMALL_FLOATS = {
    "__half": (5, 10),
    "__nv_bfloat16": (8, 7),
    "__nv_fp8_e4m3": (4, 3),
    "__nv_fp8_e5m2": (5, 2),
    "c10::BFloat16": (8, 7),
    "c10::Float8_e4m3fn": (4, 3),
    "c10::Float8_e5m2": (5, 2),
    "c10::Half": (5, 10),
}


def decode_small_float(type_name: str, bits: int) -> str | None:
    """Formats the number that a struct of this name holds. Returns None unless it is a half, bf16 or fp8."""
    if type_name not in _SMALL_FLOATS:
        return None
    exponent_bits, fraction_bits = _SMALL_FLOATS[type_name]
    top, unit = (1 << exponent_bits) - 1, 1 << fraction_bits
    exponent, fraction = bits >> fraction_bits & top, bits % unit
    number = math.ldexp(fraction / unit + (exponent > 0), max(exponent, 1) - top // 2)
    # e4m3 has no infinities, and uses their bit patterns for larger numbers.
    if exponent == top and (exponent_bits != 4 or fraction == unit - 1):
        number = math.nan if fraction else math.inf
    return f"{-number if bits >> exponent_bits + fraction_bits else number:g}"
