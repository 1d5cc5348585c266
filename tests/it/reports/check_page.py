"""Uses a page in Chromium, which has no network: check_page.py CHECK PAGE."""

import sys
from pathlib import Path

from playwright.sync_api import Locator, Page, expect, sync_playwright

MARKUP = '</script><img src=x onerror="window.hacked=1"><!--<script>]]>&amp;'


def column(page: Page, number: int) -> Locator:
    return page.locator(f"#rows td:nth-child({number})")


def small(page: Page) -> None:
    count, name, passages = map(page.locator, ["#count", "#episode-name", "#passages"])
    expect(page.locator("#mean")).to_have_text("0.500")
    expect(page.locator("#grid .cell")).to_have_count(8)
    expect(page.locator("#timeline-text")).to_contain_text("under way")
    page.locator("#timeline").click(position={"x": 20, "y": 2})
    expect(name).to_contain_text("sample")
    page.keyboard.press("Escape")

    page.get_by_label("outcome").select_option("Not passed")
    page.get_by_label("category").select_option("sums")
    expect(column(page, 1)).to_have_text(["close", "close"])
    page.get_by_text("Clear").click()
    page.get_by_label("2 episodes: error").click()
    expect(column(page, 8).first).to_contain_text("the grader failed")
    page.get_by_text("Clear").click()
    for rewards in (["0", "0.5", "1", "error"], ["1", "0.5", "0", "error"]):
        page.get_by_role("button", name="Reward").last.click()
        expect(column(page, 3)).to_have_text([reward for reward in rewards for _ in "12"])

    page.keyboard.press("/")
    page.keyboard.type("HAY42")
    expect(count).to_have_text("0 of 8 episodes")
    for key in ["Tab", "Space"]:
        page.keyboard.press(key)
    expect(count).to_have_text("2 of 8 episodes")
    while not page.evaluate("document.activeElement.matches('#grid .cell')"):
        page.keyboard.press("Tab")
    for key in ["ArrowRight", "Enter"]:
        page.keyboard.press(key)
    expect(name).to_contain_text("close sample 1")
    expect(passages.locator("mark")).to_have_text("hay42")
    for key in ["k", "2"]:
        page.keyboard.press(key)
    expect(name).to_contain_text("close sample 0")
    expect(passages.locator(".added")).to_have_text("+41")
    page.keyboard.press("Escape")
    expect(page.locator("#grid .cell").nth(1)).to_be_focused()
    while not page.evaluate("document.activeElement.matches('#rows tr')"):
        page.keyboard.press("Tab")
    for key in ["ArrowDown", "Enter"]:
        page.keyboard.press(key)
    expect(name).to_contain_text("close sample 1")
    page.keyboard.press("Escape")
    page.get_by_text("Clear").click()

    page.locator("#rows tr", has_text="onerror").first.click()
    page.reload()
    expect(name).to_contain_text(MARKUP)
    for part in ["Transcript", "Changes", "Grading", "Log"]:
        page.get_by_role("button", name=part, exact=True).click()
        expect(passages).to_contain_text(MARKUP)
    expect(page.locator("img, dialog b")).to_have_count(0)
    page.keyboard.press("Escape")

    body = page.locator("body")
    expect(body).to_have_css("background-color", "rgb(245, 246, 248)")
    page.emulate_media(color_scheme="dark")
    expect(body).to_have_css("background-color", "rgb(15, 18, 22)")
    page.get_by_text("Light or dark").click()
    expect(body).to_have_css("background-color", "rgb(245, 246, 248)")
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    assert not problems, problems

    # Even markup that got into the page could not run.
    page.evaluate("markup => document.body.insertAdjacentHTML('beforeend', markup)", MARKUP)
    while not any("inline event handler" in problem for problem in problems):
        page.wait_for_event("console")
    assert page.evaluate("window.hacked") is None
    problems.clear()


def large(page: Page) -> None:
    rows = page.locator("#rows tr")
    assert rows.count() < 1500
    rows.last.scroll_into_view_if_needed()
    expect(rows.nth(100)).to_be_attached()
    page.get_by_label("transcripts too").check()
    page.get_by_label("Search").fill("<log of 1499>")
    expect(page.locator("#count")).to_have_text("1 of 1,500 episodes")
    rows.click()
    expect(page.locator("#passages mark")).to_have_text("<log of 1499>")


def without_side_files(page: Page) -> None:
    page.goto(f"{page.url}#t1499/0")
    expect(page.locator("#passages")).to_contain_text("is not beside this page")
    page.goto(page.url.replace("t1499", "t3"))
    page.keyboard.press("4")
    expect(page.locator("#passages")).to_contain_text("<log of 3>")
    problems.clear()


def old(page: Page) -> None:
    expect(page.locator("#timeline-text")).to_contain_text("no start times")
    page.locator("#grid .partial").first.click()
    expect(page.locator("#passages")).to_contain_text("echo 41")


def rich_episode(page: Page) -> None:
    page.locator("#grid .cell").click()
    passages = page.locator("#passages")
    markdown = passages.locator(".markdown").filter(has_text="Plan")
    expect(markdown.locator("h3, li code, li strong, td")).to_have_text(
        ["Plan", "a.py", "Test", "1", "2"]
    )
    expect(markdown).to_contain_text("link (javascript:window.hacked=1) [image: far] (http:")
    expect(markdown).to_contain_text('<img src=x onerror="window.hacked=1">')
    expect(markdown.locator("a, img, script")).to_have_count(0)
    expect(passages.locator("img")).to_have_js_property("naturalWidth", 1)
    users = passages.locator(".passage", has=page.get_by_text("simulated user"))
    expect(users).to_contain_text(["You like dots.", "Go ahead.", "Thanks! [END]"])
    page.get_by_label("Raw text").check()
    expect(passages).to_contain_text("2. **Test** it")

    page.keyboard.press("5")
    for name in ["submission.tar", "dot.png", "d.tgz"]:
        passages.locator("summary", has_text=name).click()
    expect(passages.locator("img")).to_have_js_property("naturalWidth", 1)
    archive = passages.locator("details details", has_text="d.tgz")
    for name in ["d/", "<b>.html"]:
        archive.locator("summary", has_text=name).click()
    expect(archive.locator("pre")).to_contain_text(MARKUP)
    assert page.evaluate("window.hacked") is None


def comparison(page: Page) -> None:
    standings = page.locator("#standings tr")
    expect(standings).to_contain_text(["1<b>best", "2base", "3trimmed.jsonl", "4worse"])
    expect(page.locator("#measures")).to_contain_text("CostTokensTimelines")
    expect(standings.nth(1).locator("td").nth(1)).to_have_text("0.6670.000 to 1.000")
    expect(standings.nth(3)).to_contain_text("-0.500")
    expect(standings.first).to_contain_text("7.000")
    expect(page.locator(".notice")).to_contain_text("different tasks")
    page.get_by_role("button", name="Cost").click()
    expect(standings.last).to_contain_text("trimmed.jsonl")

    expect(page.locator("#rows .cell")).to_have_count(19)
    page.get_by_label("outcome").select_option("<b>best is better than the baseline")
    expect(column(page, 1)).to_have_text(["product"])
    page.get_by_label("outcome").select_option("Any outcome")

    name = page.locator("#episode-name")
    left, right = (page.get_by_label(f"{side} episode") for side in ["Left", "Right"])
    page.locator("#rows").get_by_label("sum, sample 1: 0").click()
    expect(left).to_contain_text("echo 42 > answer")
    expect(right).to_contain_text("echo 0 > answer")
    boxes = [side.bounding_box() for side in (left, right)]
    assert boxes[0]["y"] == boxes[1]["y"] and boxes[0]["x"] < boxes[1]["x"]
    page.reload()
    expect(right).to_contain_text("sample 1")
    page.keyboard.press("2")
    expect(page.locator(".added")).to_have_text(["+42", "+0"])
    page.keyboard.press("j")
    expect(name).to_contain_text(MARKUP)
    expect(page.locator(".added")).to_have_text(["+42", "+41"])
    page.get_by_label("Right run").select_option("trimmed.jsonl")
    expect(right).to_contain_text("no episode of the task")
    page.get_by_role("button", name="Transcript").click()
    page.keyboard.press("k")
    expect(right).to_contain_text("A results file has no transcripts")
    expect(page.locator("img, dialog b, td b:not(.scale b)")).to_have_count(0)
    page.keyboard.press("Escape")
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def large_comparison(page: Page) -> None:
    assert page.locator("#rows tr").count() < 1500
    page.goto(f"{page.url}#t1499/0.0/1.0")
    page.keyboard.press("4")
    expect(page.locator(".passages")).to_contain_text(["<log of 1499>"] * 2)


def one_old_run(page: Page) -> None:
    page.locator("#grid .partial").first.click()
    expect(page.locator(".side")).to_contain_text(["sample 0", "sample 1"])
    expect(page.locator(".passages")).to_contain_text(["echo 41"] * 2)


expect.set_options(timeout=60_000)
with sync_playwright() as playwright:
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND"]
    browser = playwright.chromium.launch(executable_path="/usr/bin/chromium", args=offline)
    page = browser.new_page(offline=True)
    problems = []
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("request", lambda it: it.url.startswith(("file:", "blob:")) or problems.append(it.url))
    page.goto(Path(sys.argv[2]).absolute().as_uri())
    globals()[sys.argv[1]](page)
    assert not problems, problems
