# Any setting of the config may stand here, such as `max_turns`.
metadata: {topic: text} # for graders and reports; the agent never sees it

# Work whose reward you know. `unirun verify-grader` holds the grader to it.
checks:
  - name: splits at spaces only
    reward: 0.5
    files:
      words.py: |
        def top_word(text):
            words = sorted(text.split())
            return max(words, key=words.count)
