"""A comparison for programs: JSON, JUnit XML, and github-action-benchmark's input."""

import json
import re
from typing import Any
from xml.etree import ElementTree

import pandas as pd

from policybench.model.axes import SHOWN_COLUMNS
from policybench.report.labels import phrase, without_default_axes
from policybench.tracking.regressions import detectable_in_most
from policybench.tracking.screens import Outcome

_NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def comparison_json(outcome: Outcome) -> str:
    document = {
        "passed": outcome.passed,
        "threshold": outcome.threshold,
        "detectable": None if pd.isna(most := detectable_in_most(outcome.table)) else most,
        "counts": outcome.counts,
        "environment": outcome.environment,
        "warnings": outcome.warnings,
        "winners": json.loads(outcome.winners.to_json(orient="records")),
        "cells": json.loads(outcome.table.to_json(orient="records")),
    }
    return json.dumps(document, indent=2) + "\n"


def comparison_junit(outcome: Outcome) -> str:
    """A test for each cell and policy. One with no clear result is skipped, unless it fails."""
    suite = ElementTree.Element("testsuite", name="policybench", errors="0")
    worst_first = outcome.table.sort_values(["fails", "ratio"], ascending=False, kind="stable")
    for row in worst_first.to_dict("records"):
        seconds = 0 if pd.isna(row["new_us"]) else row["new_us"] / 1e6
        case = _child(
            suite,
            "testcase",
            classname=row.get("kernel", "cell"),
            name=_name(row),
            time=f"{seconds:.9f}",
        )
        if row["fails"] or row["status"] in ("unclear", "missing", "added"):
            kind = "failure" if row["fails"] else "skipped"
            result = _result(row)
            _child(case, kind, f"{_name(row)}: {result}", message=result)
    for attribute, path in (
        ("tests", "testcase"),
        ("failures", "*/failure"),
        ("skipped", "*/skipped"),
    ):
        suite.set(attribute, str(len(suite.findall(path))))
    suite.set("time", f"{outcome.table['new_us'].sum() / 1e6:.3f}")  # as the schema requires
    _child(suite, "system-out", "\n".join([outcome.sensitivity, *outcome.warnings]))
    root = ElementTree.Element("testsuites", time=suite.attrib["time"])
    root.append(suite)
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + _ascii(root) + "\n"


def benchmark_action_json(outcome: Outcome) -> str:
    """The new run's times, in the form of the action's customSmallerIsBetter tool."""
    entries = [
        {"name": _name(row), "unit": "us", "value": round(row["new_us"], 4), "extra": _result(row)}
        for row in outcome.table.dropna(subset="new_us").to_dict("records")
    ]
    return json.dumps(entries, indent=2) + "\n"


def _name(row: dict[str, Any]) -> str:
    """A row's name. It has every axis, so that it does not change when the sweep gains cells."""
    return phrase(
        row, without_default_axes(row, [c for c in ("gpu", *SHOWN_COLUMNS, "policy") if c in row])
    )


def _result(row: dict[str, Any]) -> str:
    text = row["status"]
    if not pd.isna(row["ratio"]):
        text += f", {row['ratio']:.3f} of the base's time"
    if not pd.isna(row["ratio_low"]):
        text += f" ({row['ratio_low']:.3f} to {row['ratio_high']:.3f})"
    return f"{text}; {row['note']}" if row["note"] else text


def _ascii(root: ElementTree.Element) -> str:
    """The XML with character references, so that it is valid in any output encoding."""
    return ElementTree.tostring(root, "us-ascii").decode()


def _child(
    parent: ElementTree.Element, tag: str, text: str = "", **attributes: object
) -> ElementTree.Element:
    legal = {name: _NOT_IN_XML.sub("?", str(value)) for name, value in attributes.items()}
    child = ElementTree.SubElement(parent, tag, legal)
    child.text = _NOT_IN_XML.sub("?", text)
    return child
