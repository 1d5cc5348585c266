// The panel that shows one episode.

const addressOf = (episode) => `#${encodeURIComponent(episode.task.id)}/${episode.sample}`;

function episodeAt(address) {
  const [, id, sample] = address.match(/^#(.*)\/(\d+)$/) ?? [];
  return taskAt(id)?.episodes.find((episode) => episode.sample === Number(sample));
}

// `neighbours` gives the episodes to step through, and `searchText` the text to mark.
function makePanel(neighbours, searchText) {
  const step = (by) => {
    const episode = neighbours()[neighbours().indexOf(viewer.episode) + by];
    if (episode) open(episode);
  };
  const dialog = makeDialog(step, searchText);
  const viewer = dialog.addViewer($('episode-facts'), $('passages'));

  async function open(episode) {
    const sample = element('span', { className: 'quiet' }, ` sample ${episode.sample} `);
    $('episode-name').replaceChildren(episode.task.id, sample, badge(episode));
    showSamples($('siblings'), episode.task.episodes, episode, open);
    $('siblings').hidden = episode.task.episodes.length < 2;
    dialog.show(addressOf(episode), neighbours(), episode);
    $('passages').focus();
    if (!(await viewer.open(episode)) || !searchText()) return;
    const pattern = patternOf(searchText());
    if (!hasMatch(viewer.view, dialog.options.part, pattern)) {
      dialog.showPart(Math.max(0, partWithMatch(viewer.view, pattern)));
    }
  }

  moveByArrows($('siblings'), '.cell');
  return open;
}

