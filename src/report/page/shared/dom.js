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

function bytes(count) {
  if (count < 1000) return `${count} B`;
  return count < 1e6 ? `${(count / 1e3).toFixed(1)} KB` : `${(count / 1e6).toFixed(1)} MB`;
}

const collator = new Intl.Collator('en', { numeric: true });

// Null values sort last in either direction.
function sortedBy(items, value, direction) {
  return items.toSorted((one, other) => {
    const [a, b] = [value(one), value(other)];
    if (a === null || b === null) return (a === null) - (b === null);
    return direction * (typeof a === 'string' ? collator.compare(a, b) : a - b);
  });
}

// Calls `sort` with a column and a direction when its heading is clicked.
function addSortableHeadings(row, columns, sort, firstDirection = 1) {
  let [chosen, direction] = [null, firstDirection];
  for (const column of columns) {
    const heading = element('th', { className: column.className ?? '', scope: 'col' });
    const onclick = () => {
      direction = chosen === column ? -direction : firstDirection;
      chosen = column;
      for (const other of row.children) other.ariaSort = null;
      heading.ariaSort = direction > 0 ? 'ascending' : 'descending';
      sort(column, direction);
    };
    heading.append(element('button', { onclick, title: column.name }, column.name));
    row.append(heading);
  }
}

// Draws a mean and its interval on a scale from `left` to `right`.
function intervalBar(mean, [low, high], [left, right]) {
  const share = (length) => `${(100 * length) / (right - left)}%`;
  const [interval, point] = [element('i'), element('b')];
  Object.assign(interval.style, { left: share(low - left), width: share(high - low) });
  point.style.left = share(mean - left);
  return element('div', { className: 'scale' }, interval, point);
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

function makeFirstTabbable(parent, selector) {
  parent.querySelector(selector)?.setAttribute('tabindex', 0);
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

// Makes the theme button work, and `/` go to the search box. `redraw` is called on a new theme.
function addPageControls(redraw = () => {}) {
  const isDark = matchMedia('(prefers-color-scheme: dark)');
  isDark.onchange = redraw;
  $('theme').onclick = () => {
    const { dataset } = document.documentElement;
    dataset.theme = (dataset.theme ? dataset.theme === 'dark' : isDark.matches) ? 'light' : 'dark';
    redraw();
  };
  document.addEventListener('keydown', (event) => {
    if (event.key !== '/' || event.target === $('search') || $('episode').open) return;
    event.preventDefault();
    $('search').focus();
  });
}

