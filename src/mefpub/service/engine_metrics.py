"""Joins the engines' metrics, each under its label."""

from collections.abc import Iterable, Mapping

from prometheus_client.core import Metric


def merged(metrics: Mapping[str | None, Iterable[Metric]]) -> list[Metric]:
    """One family for each name. What is given under None gets no label."""
    families: dict[str, Metric] = {}
    for engine, own in metrics.items():
        label = {"engine": engine} if engine else {}
        for family in own:
            joined = families.setdefault(family.name, Metric(family.name, family.documentation, family.type))
            joined.samples += [each._replace(labels=label | each.labels) for each in family.samples]
    return list(families.values())
