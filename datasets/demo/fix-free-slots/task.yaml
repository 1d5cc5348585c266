metadata: {category: debugging}
checks:
  - name: fixes only nested meetings
    reward: 0.5
    files:
      slots.py: |
        def free_slots(opens, closes, meetings):
            """The [start, end] gaps between `opens` and `closes` that no meeting covers."""
            slots = []
            cursor = opens
            for start, end in sorted(meetings):
                if start > cursor:
                    slots.append([cursor, start])
                cursor = max(cursor, end)
            if cursor < closes:
                slots.append([cursor, closes])
            return slots
