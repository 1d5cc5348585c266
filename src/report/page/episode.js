// The panel that shows one episode.

const PARTS = [
  ['transcript', 'Transcript', 'The agent said nothing, and called no model.'],
  ['changes', 'Changes', 'No change to the files is recorded.'],
  ['grading', 'Grading', 'The grader printed nothing.'],
  ['log', 'Log', 'No log is kept.'],
];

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

function renderSection({ kind, title, text }, searchText) {
  const body = element('pre', {}, (kind === 'diff' ? diffLines : marked)(text, searchText));
  const open = kind !== 'system' || Boolean(body.querySelector('mark'));
  const made = element('details', { className: 'passage', open }, element('summary', {}, title), body);
  made.dataset.kind = kind;
  return made;
}

const addressOf = (episode) => `#${encodeURIComponent(episode.task.id)}/${episode.sample}`;

function episodeAt(address) {
  const [, id, sample] = address.match(/^#(.*)\/(\d+)$/) ?? [];
  const task = id && tasks.find((task) => encodeURIComponent(task.id) === id);
  return task?.episodes.find((episode) => episode.sample === Number(sample));
}

// `neighbours` gives the episodes to step through, and `searchText` the text to mark.
function makePanel(neighbours, searchText) {
  const dialog = $('episode');
  let current = null;
  let view = null;
  let part = 0;
  let unpacked = {};
  const showMessage = (text) => $('passages').replaceChildren(element('p', { className: 'quiet' }, text));

  function showPart(chosen) {
    part = chosen;
    [...$('tabs').children].forEach((tab, at) => (tab.ariaPressed = at === part));
    if (!view) return;
    const [key, , ifEmpty] = PARTS[part];
    $('passages').replaceChildren(...view[key].map((it) => renderSection(it, searchText())));
    if (!view[key].length) showMessage(ifEmpty);
    $('passages').scrollTop = 0;
    $('passages').querySelector('mark')?.scrollIntoView({ block: 'center' });
  }

  function showHeading(episode) {
    const at = neighbours().indexOf(episode);
    const sample = element('span', { className: 'quiet' }, ` sample ${episode.sample} `);
    $('episode-name').replaceChildren(episode.task.id, sample, badge(episode));
    $('previous').disabled = at <= 0;
    $('next').disabled = at + 1 >= neighbours().length;
    const sibling = (other) =>
      Object.assign(cell(other, open), other === episode && { ariaCurrent: true, tabIndex: 0 });
    $('siblings').replaceChildren(...episode.task.episodes.slice(0, MAX_CELLS).map(sibling));
    $('siblings').hidden = episode.task.episodes.length < 2;
  }

  async function open(episode) {
    current = episode;
    view = null;
    showHeading(episode);
    if (!dialog.open) dialog.showModal();
    $('passages').focus();
    history.replaceState(null, '', addressOf(episode));
    if (unpacked.chunk !== episode.chunk) {
      unpacked = { chunk: episode.chunk, views: unpack(episode.chunk) };
      showFacts($('episode-facts'), []);
      showMessage('Opening…');
    }
    try {
      const [facts, loaded] = (await unpacked.views)[episode.position];
      if (episode !== current) return;
      view = loaded;
      showFacts($('episode-facts'), facts.slice(1));
      const hasMatch = ([key]) => view[key].some(({ text }) => patternOf(searchText()).test(text));
      showPart(searchText() && !hasMatch(PARTS[part]) ? Math.max(0, PARTS.findIndex(hasMatch)) : part);
    } catch (error) {
      if (episode !== current) return;
      showMessage(`${error.message}. A large run keeps most transcripts in that directory; \`unirun show\` prints them too.`);
    }
  }

  const step = (by) => {
    const episode = neighbours()[neighbours().indexOf(current) + by];
    if (episode) open(episode);
  };
  $('tabs').append(...PARTS.map(([, name], at) => element('button', { onclick: () => showPart(at) }, name)));
  $('previous').onclick = () => step(-1);
  $('next').onclick = () => step(1);
  $('close').onclick = () => dialog.close();
  dialog.onmousedown = (event) => {
    if (event.target === dialog) dialog.close();
  };
  dialog.onclose = () => {
    if (!dialog.open) history.replaceState(null, '', '#');
  };
  dialog.onkeydown = ({ key, ctrlKey, metaKey, altKey }) => {
    if (ctrlKey || metaKey || altKey) return;
    if (key === 'j' || key === 'k') step(key === 'j' ? 1 : -1);
    if (PARTS[key - 1]) showPart(key - 1);
  };
  moveByArrows($('siblings'), '.cell');
  return open;
}

