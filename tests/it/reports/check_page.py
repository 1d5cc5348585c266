"""Uses a report in Chromium, which has no network: check_page.py CHECK PAGE."""

import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

MARKUP = '</script><img src=x onerror="window.hacked=1"><!--<script>]]>&amp;'


def column(page, number):
    return page.locator(f"#rows td:nth-child({number})")


def small(page):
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


def large(page):
    rows = page.locator("#rows tr")
    assert rows.count() < 1500
    rows.last.scroll_into_view_if_needed()
    expect(rows.nth(100)).to_be_attached()
    page.get_by_label("transcripts too").check()
    page.get_by_label("Search").fill("<log of 1499>")
    expect(page.locator("#count")).to_have_text("1 of 1,500 episodes")
    rows.click()
    expect(page.locator("#passages mark")).to_have_text("<log of 1499>")


def without_side_files(page):
    page.goto(f"{page.url}#t1499/0")
    expect(page.locator("#passages")).to_contain_text("is not beside this page")
    page.goto(page.url.replace("t1499", "t3"))
    page.keyboard.press("4")
    expect(page.locator("#passages")).to_contain_text("<log of 3>")
    problems.clear()


def old(page):
    expect(page.locator("#timeline-text")).to_contain_text("no start times")
    page.locator("#grid .partial").first.click()
    expect(page.locator("#passages")).to_contain_text("echo 41")


expect.set_options(timeout=60_000)
with sync_playwright() as playwright:
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND"]
    browser = playwright.chromium.launch(executable_path="/usr/bin/chromium", args=offline)
    page = browser.new_page(offline=True)
    problems = []
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("request", lambda it: it.url.startswith("file:") or problems.append(it.url))
    page.goto(Path(sys.argv[2]).absolute().as_uri())
    globals()[sys.argv[1]](page)
    assert not problems, problems
