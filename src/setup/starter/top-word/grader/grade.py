"""Runs once the agent has ended. Its last line of output is {"reward": number, ...}.

Never import the submission here: it could print a reward itself. `returns` calls it in a child.
"""

from grading import read, report, returns

source = read("words.py")


def gives(text: str, word: str) -> bool:
    return returns(source, "top_word", [([text], word)])


report(
    {
        "counts": gives("one fish two fish", "fish"),
        "ties": gives("pear apple", "apple"),
        "case": gives("Red blue RED", "red"),
        "punctuation": gives("go, go! a", "go"),
    }
)
