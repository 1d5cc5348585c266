// Renders the sections of an episode: text, Markdown, diffs and images.

const patternOf = (text) => new RegExp(`(${text.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&')})`, 'i');

function marked(text, searchText) {
  const pieces = searchText ? text.split(patternOf(searchText)) : [text];
  const fragment = new DocumentFragment();
  pieces.forEach((piece, at) => piece && fragment.append(at % 2 ? element('mark', {}, piece) : piece));
  return fragment;
}

// Highlights a diff. A line inside a hunk is never a file header, whatever it starts with.
function diffLines(text, searchText) {
  const fragment = new DocumentFragment();
  let linesLeft = 0;
  for (const line of text.split('\n')) {
    const hunk = line.match(/^@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@/);
    let className = { '+': 'added', '-': 'removed' }[line[0]] ?? '';
    if (hunk) {
      className = 'hunk';
      linesLeft = Number(hunk[1] ?? 1) + Number(hunk[2] ?? 1);
    } else if (linesLeft > 0) {
      linesLeft -= { ' ': 2, '+': 1, '-': 1 }[line[0]] ?? 0;
    } else if (/^(---|\+\+\+|diff|Files) /.test(line)) {
      className = 'file';
    }
    fragment.append(element('span', { className }, marked(`${line}\n`, searchText)));
  }
  return fragment;
}

const message = (text) => element('p', { className: 'quiet' }, text);

// A token is text, an element to open, or null to close one. markdown.rs chooses the elements.
function renderMarkdown(tokens) {
  const open = [element('div', { className: 'markdown' })];
  for (const token of tokens) {
    if (token === null) open.pop();
    else if (typeof token === 'string') open.at(-1).append(token);
    else open.push(open.at(-1).appendChild(element(token[0], token[1] === null ? {} : { start: token[1] })));
  }
  return open[0];
}

// Returns an element that gets an image or a text once that is decompressed.
function renderAttachment(episode, { content, media_type: type }, description) {
  const holder = element('div', { className: 'attachment' });
  const show = async () => {
    const blob = await readAttachment(episode, content, type);
    if (!type) return holder.append(element('pre', {}, await blob.text()));
    const image = element('img', { src: URL.createObjectURL(blob), alt: description });
    image.onload = image.onerror = () => URL.revokeObjectURL(image.src);
    image.onclick = () => image.classList.toggle('enlarged');
    holder.append(image);
  };
  show().catch((error) => holder.append(message(error.message)));
  return holder;
}

// A match is marked in the raw text, since Markdown may split or hide it.
function renderSection(section, episode, searchText, isRaw) {
  const { kind, title, text, markdown, content } = section;
  const hasMatch = Boolean(searchText) && patternOf(searchText).test(text);
  const body =
    markdown && !isRaw && !hasMatch
      ? renderMarkdown(markdown)
      : element('pre', {}, (kind === 'diff' ? diffLines : marked)(text, searchText));
  const open = kind !== 'system' || hasMatch;
  const made = element('details', { className: 'passage', open }, element('summary', {}, title), body);
  if (content) made.append(renderAttachment(episode, section, text));
  made.dataset.kind = kind;
  return made;
}

