import re


def top_word(text: str) -> str:
    words: list[str] = sorted(re.findall("[a-z]+", text.lower()))
    return max(words, key=words.count)
