// The browser of an episode's artifacts. A directory, an archive or a file is rendered when opened.

// Splits entries into those at the top, and the rest by their first directory.
function byDirectory(entries) {
  const [directories, files] = [new Map(), []];
  for (const entry of entries) {
    const [, name, path] = entry.path.match(/^(?:\.\/)*(?:([^/]*\/)(?=.))?(.*)$/s);
    if (!name) files.push({ ...entry, path });
    else (directories.get(name) ?? directories.set(name, []).get(name)).push({ ...entry, path });
  }
  return [sortedBy([...directories], ([name]) => name, 1), sortedBy(files, (file) => file.path, 1)];
}

function fileRow(name, detail, renderContent) {
  const label = [name, element('span', { className: 'quiet' }, detail)];
  if (!renderContent) return element('div', { className: 'name' }, ...label);
  const row = element('details', {}, element('summary', {}, ...label));
  row.addEventListener('toggle', () => row.append(renderContent()), { once: true });
  return row;
}

function renderFiles({ entries, notes = [] }, episode) {
  const [directories, files] = byDirectory(entries);
  const directory = ([name, inside]) =>
    fileRow(name, counted(inside.length, 'file'), () => renderFiles({ entries: inside }, episode));
  const file = (entry) => {
    const { path, size, note, inside, content } = entry;
    const render = () => (inside ? renderFiles(inside, episode) : renderAttachment(episode, entry, path));
    return fileRow(path, [bytes(size), note].filter(Boolean).join(', '), (inside || content) && render);
  };
  const rows = [...directories.map(directory), ...files.map(file), ...notes.map(message)];
  return element('div', { className: 'files' }, ...(rows.length ? rows : [message('No files are stored.')]));
}

