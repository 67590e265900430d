"""What the reports read from a case's line."""


def operator(line: str) -> str:
    return line.partition(" ")[0]


def value(line: str, key: str, default: str = "") -> str:
    return line.partition(f" {key}=")[2].partition(" ")[0] or default


def dtype(line: str) -> str:
    return value(line, "dtype", "float32")


def exact(line: str) -> bool:
    return " data=" not in line
