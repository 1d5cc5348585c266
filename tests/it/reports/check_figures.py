"""Recomputes, with independent libraries, the statistics of runs a and b in each directory."""

import json
import sys
from collections import defaultdict
from itertools import combinations
from pathlib import Path

import numpy as np
import statsmodels.api as sm
from junitparser import Error, Failure, JUnitXml
from markdown_it import MarkdownIt
from numpy.testing import assert_allclose
from scipy import stats


def read(run):
    return [json.loads(line) for line in (run / "results.jsonl").read_bytes().splitlines()]


def by_task(results):
    tasks = defaultdict(list)
    for result in results:
        if result["status"] == "scored":
            tasks[result["task_id"]].append(result["reward"])
    return tasks


def check_mean(reported, tasks):
    rewards = np.concatenate(list(tasks.values()))
    assert_allclose(reported["mean_reward"], rewards.mean())
    if len(tasks) == 1:
        assert reported["mean_reward_interval"] is None
        return
    groups = [number for number, samples in enumerate(tasks.values()) for _ in samples]
    model = sm.OLS(rewards, np.ones(len(rewards)))
    fit = model.fit(cov_type="cluster", cov_kwds={"groups": groups}, use_t=True)
    interval = fit.conf_int()[0]
    if 0 <= rewards.min() and rewards.max() <= 1:
        interval = interval.clip(0, 1)
        if rewards.mean() in (0, 1):
            interval = stats.binomtest(int(rewards[0]) * len(tasks), len(tasks)).proportion_ci()
    assert_allclose(reported["mean_reward_interval"], interval, atol=1e-8)


def check_summary(run):
    summary, results = json.loads((run / "summary.json").read_text()), read(run)
    tasks = by_task(results)
    check_mean(summary, tasks)
    for level, part in summary["by"]["level"].items():
        check_mean(part, by_task(it for it in results if it["labels"]["level"] == level))
    assert len(summary["pass_rates"]) > 1
    for rate in summary["pass_rates"]:
        draws = [list(combinations(np.array(it) >= 1, rate["k"])) for it in tasks.values()]
        for key, holds in [("pass_at_k", any), ("pass_hat_k", all)]:
            assert_allclose(rate[key], np.mean([np.mean([*map(holds, it)]) for it in draws if it]))
    variances = [np.var(it) for it in tasks.values() if len(it) > 1]
    assert_allclose(summary["mean_group_variance"], np.mean(variances))
    assert summary["zero_variance_groups"] == variances.count(0)
    seconds = [it["seconds"]["agent"] for it in results]
    ranks = np.percentile(seconds, [50, 95, 100], method="inverted_cdf")
    assert_allclose(list(summary["seconds"]["agent"].values()), [sum(seconds), *ranks])

    (suite,) = JUnitXml.fromfile(str(run / "junit.xml"))
    kinds = [type(case.result[0]) if case.result else None for case in suite]
    rewards = [it.get("reward") for it in results]
    assert kinds == [Error if it is None else Failure if it < 1 else None for it in rewards]


def check_markdown(run):
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    tokens = parser.parse((run / "summary.md").read_text())
    parts = [part for token in tokens for part in token.children or []]
    assert {part.type for part in parts} == {"text", "code_inline"}
    quoted = [part.content for part in parts if part.type == "code_inline"]
    assert any(it.startswith("</script>") and it.endswith("|`[a](//b)") for it in quoted)
    assert not any("@someone" in part.content for part in parts if part.type == "text")


def check_comparison(directory):
    reported = json.loads((directory / "comparison.json").read_text())
    a, b = by_task(read(directory / "a")), by_task(read(directory / "b"))
    before, after = ([np.mean(side[task]) for task in a if task in b] for side in (a, b))
    assert_allclose(reported["difference"], np.mean(after) - np.mean(before))
    interval = stats.ttest_rel(after, before).confidence_interval()
    assert_allclose(reported["interval"], interval, atol=1e-8)


for directory in map(Path, sys.argv[1:]):
    check_summary(directory / "a")
    check_summary(directory / "b")
    check_markdown(directory / "a")
    check_comparison(directory)
