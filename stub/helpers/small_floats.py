import math

# Each layout has this many bits of exponent and of fraction, and this bias.
_LAYOUTS = {
    "half": (5, 10, 15),
    "bf16": (8, 7, 127),
    "e4m3": (4, 3, 7),
    "e5m2": (5, 2, 15),
    "e4m3fnuz": (4, 3, 8),
    "e5m2fnuz": (5, 2, 16),
    "e8m0": (8, 0, 127),
}

# The libraries' types, and those that the stub makes up.
SMALL_FLOATS = {
    "__half": "half",
    "__half_result": "half",
    "__nv_bfloat16": "bf16",
    "__nv_fp8_e4m3": "e4m3",
    "__nv_fp8_e5m2": "e5m2",
    "__nv_fp8_e8m0": "e8m0",
    "c10::Half": "half",
    "c10::BFloat16": "bf16",
    "c10::Float8_e4m3fn": "e4m3",
    "c10::Float8_e5m2": "e5m2",
    "c10::Float8_e4m3fnuz": "e4m3fnuz",
    "c10::Float8_e5m2fnuz": "e5m2fnuz",
    "c10::Float8_e8m0fnu": "e8m0",
    "cutlass::half_t": "half",
    "cutlass::bfloat16_t": "bf16",
    "cutlass::float_e4m3_t": "e4m3",
    "cutlass::float_e5m2_t": "e5m2",
    "cutlass::float_ue8m0_t": "e8m0",
    **{f"__fp8_{layout}{use}": layout for layout in _LAYOUTS if layout[0] == "e" for use in ("", "_result")},
}


def decode_small_float(type_name: str, bits: int) -> str:
    """Formats the number that a type in SMALL_FLOATS holds."""
    layout = SMALL_FLOATS[type_name]
    exponent_bits, fraction_bits, bias = _LAYOUTS[layout]
    top, unit = (1 << exponent_bits) - 1, 1 << fraction_bits
    exponent, fraction = bits >> fraction_bits & top, bits % unit
    number = math.ldexp(fraction / unit + (exponent > 0), max(exponent, 1) - bias)
    if layout == "e8m0":
        number = math.nan if exponent == top else math.ldexp(1, exponent - bias)
    elif layout.endswith("fnuz"):
        number = number if bits != 0x80 else math.nan
    # e4m3 has no infinities, and uses their bit patterns for larger numbers.
    elif exponent == top and (layout != "e4m3" or fraction == unit - 1):
        number = math.nan if fraction else math.inf
    return f"{-number if bits >> exponent_bits + fraction_bits else number:g}"
