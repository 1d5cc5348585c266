CREATE TABLE members (
  id INTEGER PRIMARY KEY,
  name TEXT NOT NULL
);

CREATE TABLE loans (
  id INTEGER PRIMARY KEY,
  member_id INTEGER NOT NULL REFERENCES members (id),
  due TEXT NOT NULL, -- YYYY-MM-DD
  returned TEXT      -- YYYY-MM-DD, or NULL while the book is out
);
