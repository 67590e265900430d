"""Rows and runs as text, for the terminal and for pytest."""

import shlex

from opconform.results import ADAPTER_ERROR, Header, Row, Run

#: Nothing in these shows which of a case's features is to blame.
_UNTRACED = ("crash", "timeout", "refused_valid")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def target_name(header: Header) -> str:
    words = (header["backend"], header.get("version"), f"({header['device']})")
    return " ".join(filter(None, words))


def command(verb: str, line: str, header: Header) -> str:
    """The `check` or `repro` command for a case on this backend."""
    backend = shlex.quote(header.get("spec", header["backend"]))
    device = "" if header["device"] == "cpu" else f" --device {header['device']}"
    return f"opconform {verb} {shlex.quote(line)} --backend {backend}{device}"


def details(row: Row, header: Header) -> dict[str, str]:
    """Labelled lines that say what went wrong."""
    if row["status"] == ADAPTER_ERROR:
        return {"case": row["case"], "problem": blame(row, header)}
    lines = {
        "case": row["case"],
        "layers": row.get("label", ""),
        "clause": _clause(row, header),
        "seen": row.get("message", ""),
        "diagnosis": row.get("explanation", ""),
    }
    if row.get("intermittent"):
        lines["alone"] = f"intermittent: a fresh worker gave {row['retry']}"
    if known := row.get("known"):
        deviation = header["deviations"][known]
        lines["known"] = f"{known} ({deviation['kind']}): {deviation['reason']}"
    if "spec" in header:
        lines["rerun"] = command("check", row["case"], header)
    return {label: text for label, text in lines.items() if text}


def _clause(row: Row, header: Header) -> str:
    clauses = header["clauses"]
    tested = [id for id in row.get("clauses", "").split() if not id.startswith("N")]
    if row["status"] in _UNTRACED and tested[1:] and tested[0] == row["clause"]:
        return "it puts to the test " + "; ".join(f"{id} {clauses[id]['title']}" for id in tested)
    return "{} {title}: {text}".format(row["clause"], **clauses[row["clause"]])


def staleness(run: Run) -> list[str]:
    return [f"the known deviation {id} is stale" for id in run.end.get("stale", ())] + [
        f"the known deviation {id} still occurs, but its example passes"
        for id in run.end.get("stale_examples", ())
    ]


def explain(row: Row, header: Header) -> str:
    lines = (f"  {label + ':':<11}{text}" for label, text in details(row, header).items())
    return "\n".join([f"{row['status']} on {header['backend']} ({header['device']})", *lines])


def blame(row: Row, header: Header) -> str:
    if row["message"].startswith("MemoryError"):
        return f"there was not enough memory to check it: {row['message']}"
    adapter = header.get("spec", header["backend"])
    return f"the adapter {adapter} is at fault, not its backend: {row['message']}"
