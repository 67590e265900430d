"""A failing row as text, for the terminal and for pytest."""

import shlex

from opconform.results import ADAPTER_ERROR, Header, Row


def command(verb: str, line: str, header: Header) -> str:
    """The `check` or `repro` command for a case on this backend."""
    backend = shlex.quote(header.get("spec", header["backend"]))
    device = "" if header["device"] == "cpu" else f" --device {header['device']}"
    return f"opconform {verb} {shlex.quote(line)} --backend {backend}{device}"


def details(row: Row, header: Header) -> dict[str, str]:
    """Labelled lines that say what went wrong."""
    if row["status"] == ADAPTER_ERROR:
        return {"case": row["case"], "problem": blame(row, header)}
    clause = header["clauses"][row["clause"]]
    lines = {
        "case": row["case"],
        "layers": row.get("label", ""),
        "clause": f"{row['clause']} {clause['title']}: {clause['text']}",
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


def explain(row: Row, header: Header) -> str:
    lines = (f"  {label + ':':<11}{text}" for label, text in details(row, header).items())
    return "\n".join([f"{row['status']} on {header['backend']} ({header['device']})", *lines])


def blame(row: Row, header: Header) -> str:
    adapter = header.get("spec", header["backend"])
    return f"the adapter {adapter} is at fault, not its backend: {row['message']}"
