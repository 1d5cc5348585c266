// The dialog that shows episodes, and the viewer of one episode in it.

const PARTS = [
  ['transcript', 'Transcript', 'The agent said nothing, and called no model.'],
  ['changes', 'Changes', 'No change to the files is recorded.'],
  ['grading', 'Grading', 'The grader printed nothing.'],
  ['log', 'Log', 'No log is kept.'],
  ['files', 'Files'],
];

const hasMatch = (view, part, pattern) => view[PARTS[part][0]].some?.(({ text }) => pattern.test(text));
const partWithMatch = (view, pattern) => PARTS.findIndex((_, part) => hasMatch(view, part, pattern));

// Shows episodes in the elements `facts` and `passages`, as the dialog's `options` say.
function makeViewer(facts, passages, options) {
  const viewer = { episode: null, view: null };
  viewer.draw = () => {
    const { episode, view } = viewer;
    if (!view) return;
    const [key, , ifEmpty] = PARTS[options.part];
    const render = (section) => renderSection(section, episode, options.searchText(), options.isRaw);
    const shown = key === 'files' ? [renderFiles(view.files, episode)] : view[key].map(render);
    passages.replaceChildren(...(shown.length ? shown : [message(ifEmpty)]));
    passages.scrollTop = 0;
    passages.querySelector('mark')?.scrollIntoView({ block: 'center' });
  };
  // Resolves to whether the episode is now shown.
  viewer.open = async (episode) => {
    Object.assign(viewer, { episode, view: null });
    showFacts(facts, []);
    passages.replaceChildren(message(episode ? 'Opening…' : 'This run has no episode of the task.'));
    try {
      const view = episode && (await viewOf(episode));
      if (!view || episode !== viewer.episode) return false;
      viewer.view = view;
      showFacts(facts, view.facts.slice(1));
      viewer.draw();
      return true;
    } catch (error) {
      if (episode === viewer.episode) passages.replaceChildren(message(error.message));
      return false;
    }
  };
  return viewer;
}

// `step` moves to the next or the previous item, and `searchText` gives the text to mark.
function makeDialog(step, searchText) {
  const dialog = $('episode');
  const options = { part: 0, isRaw: false, searchText };
  const viewers = [];
  const tabs = PARTS.map(([, name], at) => element('button', { onclick: () => showPart(at) }, name));

  function showPart(part) {
    options.part = part;
    tabs.forEach((tab, at) => (tab.ariaPressed = at === part));
    for (const viewer of viewers) viewer.draw();
  }

  const raw = element('input', { type: 'checkbox' });
  raw.onchange = () => {
    options.isRaw = raw.checked;
    showPart(options.part);
  };
  $('tabs').append(...tabs, element('label', {}, raw, 'Raw text'));
  $('previous').onclick = () => step(-1);
  $('next').onclick = () => step(1);
  $('close').onclick = () => dialog.close();
  dialog.onmousedown = (event) => {
    if (event.target === dialog) dialog.close();
  };
  dialog.onclose = () => {
    if (!dialog.open) history.replaceState(null, '', '#');
  };
  dialog.onkeydown = ({ key, target, ctrlKey, metaKey, altKey }) => {
    if (ctrlKey || metaKey || altKey || target.matches('select')) return;
    if (key === 'j' || key === 'k') step(key === 'j' ? 1 : -1);
    if (PARTS[key - 1]) showPart(key - 1);
  };
  showPart(0);

  return {
    options,
    showPart,
    addViewer(facts, passages) {
      viewers.push(makeViewer(facts, passages, options));
      return viewers.at(-1);
    },
    // `item` is one of the `items` that `step` moves through.
    show(address, items, item) {
      const at = items.indexOf(item);
      $('previous').disabled = at <= 0;
      $('next').disabled = at + 1 >= items.length;
      if (!dialog.open) dialog.showModal();
      history.replaceState(null, '', address);
    },
  };
}

