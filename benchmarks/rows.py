"""The forms of the table's rows."""

Row = tuple[str, str, str, str]  # the work, seqdm's figure, the peer's, and the result


def faster(title: str, ours: float, peer: str, theirs: float) -> Row:
    return title, f"{ours:,.2f} s", f"{peer}: {theirs:,.2f} s", f"{theirs / ours:.1f}x"


def slower(title: str, ours: float, peer: str, theirs: float) -> Row:
    return title, f"{ours:.2f} s", f"{peer}: {theirs:.2f} s", f"{ours / theirs:.2f}x the time"


def token_rates(title: str, ours: float, peer: str, theirs: float) -> Row:
    rates = f"{ours / 1e6:.1f}M tokens/s", f"{peer}: {theirs / 1e6:.2f}M"
    return title, *rates, f"{ours / theirs:.1f}x"


def peak_memory(run: dict[str, float]) -> str:
    return f"{run['peak_mb']:,.0f} MB ({run['private_mb']:,.0f} private)"
