def free_slots(opens, closes, meetings):
    """The [start, end] gaps between `opens` and `closes` that no meeting covers."""
    slots = []
    cursor = opens
    for start, end in sorted(meetings):
        if start >= closes:
            break
        if start > cursor:
            slots.append([cursor, start])
        cursor = max(cursor, end)
    if cursor < closes:
        slots.append([cursor, closes])
    return slots
