// DOM and number helpers. Text only enters the page as text nodes.

const $ = (id) => document.getElementById(id);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const whole = new Intl.NumberFormat('en').format;
const short = new Intl.NumberFormat('en', { maximumSignificantDigits: 3, notation: 'compact' }).format;
const rough = new Intl.NumberFormat('en', { notation: 'compact' }).format;
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? '' : 's'}`;

function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  return seconds < 7200 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

function showFacts(list, facts) {
  const fact = ([name, value]) => element('div', {}, element('dt', {}, name), element('dd', {}, value));
  list.replaceChildren(...facts.map(fact));
}

// Renders `items` into `parent`, `step` at a time, as the end of the list scrolls into view.
function fillLazily(parent, items, render, step) {
  let shown = 0;
  const more = () => {
    parent.watcher.disconnect();
    parent.append(...items.slice(shown, (shown += step)).map(render));
    if (shown < items.length) parent.watcher.observe(parent.lastElementChild);
  };
  parent.watcher?.disconnect();
  parent.watcher = new IntersectionObserver((seen) => seen.some((it) => it.isIntersecting) && more(), {
    root: parent.closest('.scrolls'),
    rootMargin: '300px',
  });
  parent.replaceChildren();
  parent.closest('.scrolls').scrollTop = 0;
  more();
}

// Makes the elements that match `selector` one tab stop, within which the arrow keys move.
function moveByArrows(parent, selector) {
  parent.addEventListener('focusin', ({ target }) => {
    if (!target.matches(selector)) return;
    for (const other of parent.querySelectorAll(`${selector}[tabindex="0"]`)) other.tabIndex = -1;
    target.tabIndex = 0;
  });
  parent.addEventListener('keydown', (event) => {
    const all = [...parent.querySelectorAll(selector)];
    const at = all.indexOf(event.target);
    const from = event.target.getBoundingClientRect();
    const isInLine = (other) => Math.abs(other.getBoundingClientRect().left - from.left) < 9;
    const find = {
      ArrowRight: () => all[at + 1],
      ArrowLeft: () => all[at - 1],
      ArrowDown: () => all.slice(at + 1).find(isInLine),
      ArrowUp: () => all.slice(0, at).findLast(isInLine),
      Home: () => all[0],
      End: () => all.at(-1),
    }[event.key];
    if (!find || at < 0 || event.altKey || event.metaKey) return;
    event.preventDefault();
    find()?.focus();
  });
}

