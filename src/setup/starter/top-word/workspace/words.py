def top_word(text: str) -> str:
    raise NotImplementedError
