"""A plain FLAC writer, for the parts of the format that the usual encoders leave out."""

FIXED = [[], [1], [2, -1], [3, -3, 1], [4, -6, 4, -1]]


def bits(value, count):
    return format(int(value) % 2**count, f"0{count}b") if count else ""


def to_bytes(text):
    text += "0" * (-len(text) % 8)
    return int(text, 2).to_bytes(len(text) // 8)


def crc(data, polynomial, width):
    remainder = 0
    for byte in data:
        remainder ^= byte << width - 8
        for _ in range(8):
            remainder = remainder << 1 ^ polynomial * (remainder >> width - 1)
    return remainder.to_bytes(width // 8)


def partition(residuals, low_bits, parameter_bits):
    """With `low_bits` None, the residuals are stored plainly."""
    if low_bits is None:
        width = max(r.bit_length() + 1 for r in residuals) if any(residuals) else 0
        return "1" * parameter_bits + bits(width, 5) + "".join(bits(r, width) for r in residuals)
    folded = [2 * r if r >= 0 else -2 * r - 1 for r in residuals]
    codes = ["0" * (value >> low_bits) + "1" + bits(value, low_bits) for value in folded]
    return bits(low_bits, parameter_bits) + "".join(codes)


def subframe(samples, *, fixed=2, linear=None, shift=0, low_bits=(7,), wide=False, wasted=0):
    """`low_bits` has an entry for each partition, and `linear` holds coefficients of 15 bits."""
    values = [int(sample) >> wasted for sample in samples]
    weights = linear or FIXED[fixed]
    order, size = len(weights), len(values) // len(low_bits)
    text = bits(31 + order if linear else 8 + order, 7)
    text += "1" + bits(1, wasted) if wasted else "0"
    text += "".join(bits(value, 16 - wasted) for value in values[:order])
    if linear:
        text += bits(14, 4) + bits(shift, 5) + "".join(bits(weight, 15) for weight in linear)
    text += bits(wide, 2) + bits(len(low_bits).bit_length() - 1, 4)
    for number, low in enumerate(low_bits):
        residuals = [
            values[i] - (sum(w * values[i - 1 - k] for k, w in enumerate(weights)) >> shift)
            for i in range(max(number * size, order), (number + 1) * size)
        ]
        text += partition(residuals, low, 4 + wide)
    return to_bytes(text)


def frame(first, length, body):
    """Of a stream whose frames differ in length, and so are numbered by their first sample."""
    number = chr(first).encode(errors="surrogatepass")
    header = b"\xff\xf9\x70\x00" + number + (length - 1).to_bytes(2)
    data = header + crc(header, 0x107, 8) + body
    return data + crc(data, 0x18005, 16)


def stream(frames, samples, rate=16_000):
    info = bits(16, 16) + bits(4096, 16) + bits(0, 48) + bits(rate, 20) + "000" + bits(15, 5)
    return (
        b"fLaC\x80\x00\x00\x22" + to_bytes(info + bits(samples, 36) + "0" * 128) + b"".join(frames)
    )
