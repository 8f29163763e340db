// What the pages are built from.

import { el, svg } from './dom.js';
import { moment, relative, sentence, sum, words } from './format.js';

// OUTCOMES groups the final statuses by whose doing they are.
export const OUTCOMES = [
  { name: 'succeeded', tone: 'good', statuses: ['succeeded'] },
  { name: 'failed', tone: 'warn', statuses: ['failed', 'timed_out', 'out_of_memory'] },
  { name: 'no verdict', tone: 'bad', statuses: ['lost', 'error', 'expired'] },
  { name: 'canceled', tone: 'plain', statuses: ['canceled'] },
];

export const total = (counts, statuses) => sum(statuses, (status) => counts[status] ?? 0);

const TONES = {
  ...Object.fromEntries(OUTCOMES.flatMap(({ tone, statuses }) => statuses.map((status) => [status, tone]))),
  queued: 'wait', running: 'busy', open: 'busy', closed: 'busy', finished: 'good',
  active: 'good', parked: 'wait', paused: 'wait', hibernated: 'wait', draining: 'warn', faulty: 'bad',
};

export const badge = (state, text = words(state)) => el('span', { class: `badge ${TONES[state] ?? 'plain'}` }, text);
export const faint = (text) => el('span', { class: 'faint' }, text);
export const code = (text) => el('code', {}, text);
export const when = (time) => (time ? el('time', { datetime: time, title: moment(time) }, relative(time)) : faint('–'));

// address returns the place of a page. Only a fragment is ever a link.
export function address(path, query = {}) {
  const search = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return `#/${path}${search && '?'}${search}`;
}

// named is a link that shows a name over an id, or the id alone.
export const named = (href, name, id) => el('a', { href, class: 'named', title: name }, name ? [el('span', {}, name), code(id)] : code(id));

// labels link to a search of a list.
export const labels = (pairs, list = 'jobs') => el('span', { class: 'labels' }, Object.entries(pairs ?? {}).map(([key, value]) =>
  el('a', { class: 'label', href: address(list, { label: `${key}=${value}` }) }, `${key}=${value}`)));

export const heading = (title, ...aside) => el('div', { class: 'heading' }, el('h1', {}, title), aside);
export const card = (title, ...content) => el('section', { class: 'card' }, title && el('h2', {}, title), content);
export const stat = (name, value, note) => el('div', { class: 'card stat' }, el('h2', {}, name), el('strong', {}, value), faint(note));
export const notice = (tone, title, ...text) => el('div', { class: `notice ${tone}` }, el('strong', {}, title), el('span', {}, text));
export const empty = (title, ...hint) => el('div', { class: 'empty' }, el('strong', {}, title), el('p', {}, hint));
export const failure = (error) => card('', empty(sentence(error.message), error.suggestion));

// facts leaves out those that have no value.
export const facts = (pairs) => el('dl', {}, pairs.filter(([, value]) => value || value === 0).map(([name, value]) => [el('dt', {}, name), el('dd', {}, value)]));

// searchForm filters a page's list by its address. It takes text fields as [name, title, hint], and one
// choice as [name, title, values]. kept is what the address has besides.
export function searchForm(page, fields, [choice, title, values], kept = {}) {
  const node = el('form', { role: 'search', onsubmit: submit },
    fields.map(([name, label, hint = label]) => el('input', { type: 'search', name, value: page.query[name], placeholder: hint, 'aria-label': label })),
    el('select', { name: choice, 'aria-label': title, onchange: submit }, el('option', { value: '' }, `Any ${choice}`),
      values.map((value) => el('option', { value, selected: value === page.query[choice] }, words(value)))),
    el('button', { class: 'primary' }, 'Search'));
  function submit(event) {
    event.preventDefault();
    const next = address(page.path, { ...Object.fromEntries([...new FormData(node)].map(([name, value]) => [name, value.trim()])), ...kept });
    if (next === location.hash) dispatchEvent(new Event('hashchange'));
    else location.hash = next;
  }
  return node;
}

export const LABEL_FIELD = ['label', 'Label', 'Label, as key or key=value'];

// table takes columns as [title, cell, class].
export const table = (columns, items) => el('div', { class: 'scroll' }, el('table', {},
  el('thead', {}, el('tr', {}, columns.map(([title, , kind]) => el('th', { class: kind, scope: 'col' }, title)))),
  el('tbody', {}, items.map((item) => el('tr', {}, columns.map(([, cell, kind]) => el('td', { class: kind }, cell(item))))))));

// bar takes shares of a whole as [tone, amount].
export function bar(whole, shares, text) {
  let x = 0;
  const pieces = shares.map(([tone, amount]) => {
    const width = whole > 0 ? (100 * amount) / whole : 0;
    return svg('rect', { class: tone, x: (x += width) - width, width, height: 1 });
  });
  return el('span', { class: 'bar' }, svg('svg', { viewBox: '0 0 100 1', preserveAspectRatio: 'none', 'aria-hidden': 'true' }, pieces), el('span', {}, text));
}

// pager links to the next page of a list, and back to its first.
export function pager(page, next) {
  const { cursor, ...query } = page.query;
  return (cursor || next) && el('div', { class: 'pager' },
    cursor && el('a', { class: 'button', href: address(page.path, query) }, 'Newest'),
    next && el('a', { class: 'button', href: address(page.path, { ...query, cursor: next }) }, 'Older'));
}

// action is a button that does something to the fleet, after a question if it has one.
export function action(page, verb, question, act) {
  const onclick = async () => {
    if (question && !(await ask(question, verb))) return;
    await act().catch((error) => ask(`${sentence(error.message)} ${error.suggestion ?? ''}`));
    page.refresh();
  };
  return el('button', { type: 'button', onclick }, verb);
}

function ask(text, verb) {
  return new Promise((resolve) => {
    const answer = (yes) => {
      dialog.remove();
      resolve(yes);
    };
    const dialog = el('dialog', { onclose: () => answer(false) }, el('p', {}, text), el('div', { class: 'pager' },
      el('button', { type: 'button', onclick: () => answer(false) }, 'Close'),
      verb && el('button', { type: 'button', class: 'primary', onclick: () => answer(true) }, verb)));
    document.body.append(dialog);
    dialog.showModal();
  });
}
