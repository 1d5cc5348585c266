// The search box and the menus that filter a page. A menu calls the page's `refresh`.

const MAX_CHOICES = 1000;
const query = () => $('search').value.trim().toLowerCase();

// Each option is a name, and a test that an item must pass.
function makeChoice(name, options) {
  const all = [[`Any ${name}`, () => true], ...options];
  const select = element('select', { ariaLabel: name, onchange: refresh });
  select.append(...all.map(([text]) => element('option', {}, text)));
  if (options.length > 1 && options.length <= MAX_CHOICES) $('choices').append(select);
  return { select, test: () => all[select.selectedIndex][1] };
}

function choiceOfValues(name, items, valueOf) {
  const values = [...new Set(items.map(valueOf))].filter((value) => typeof value === 'string');
  const options = values.slice(0, MAX_CHOICES + 1).sort(collator.compare);
  return makeChoice(name, options.map((value) => [value, (item) => valueOf(item) === value]));
}

// One menu for each label. `taskOf` gives an item's task.
function labelChoices(items, taskOf) {
  const keys = [...new Set(listed.labels.flatMap(Object.keys))];
  return keys.map((key) => choiceOfValues(key, items, (item) => taskOf(item).labels[key]));
}

