import { get } from './api.js';
import { el, show } from './dom.js';
import { duration } from './format.js';
import { LABEL_FIELD, OUTCOMES, address, badge, card, code, empty, faint, heading, labels, named, pager, searchForm, table, when } from './parts.js';

const STATUSES = ['queued', 'running', ...OUTCOMES.flatMap((outcome) => outcome.statuses)];

export const jobTable = (list) => table([
  ['Job', (j) => named(address(`jobs/${j.id}`), j.name, j.id)],
  ['Status', (j) => badge(j.status)],
  ['Labels', (j) => labels(j.labels), 'wide'],
  ['Template', (j) => j.template],
  ['Exit', (j) => j.exit_code ?? faint('–'), 'number'],
  ['Waited', (j) => (j.status === 'queued' ? faint('–') : duration(j.queue_ms)), 'number'],
  ['Ran', (j) => (j.exit_code === null ? faint('–') : duration(j.run_ms)), 'number'],
  ['Created', (j) => when(j.created_at), 'number'],
], list);

export function jobs(page) {
  const { search, label, status, batch, cursor } = page.query, results = el('div', { class: 'stack' });
  const filtered = search || label || status || batch;
  const form = searchForm(page, [['search', 'Id or name'], LABEL_FIELD], ['status', 'Status', STATUSES], { batch });
  page.root.append(heading('Jobs', batch && faint(['of batch ', code(batch)])), form, results);
  page.poll(async () => {
    // The dispatcher looks at 20 times the limit, and an id is found however old it is.
    const [list, exact] = await Promise.all([
      get('jobs', { search, label, status, batch, cursor, limit: filtered ? 200 : 50 }),
      /^[\w-]{1,64}$/.test(search ?? '') && !(label || status || batch || cursor) && get(`jobs/${search}`, { output: 'false' }).catch(() => null),
    ]);
    const found = exact ? [exact, ...list.jobs.filter((j) => j.id !== exact.id)] : list.jobs;
    show(results, card('', found.length ? jobTable(found) : nothing(filtered, list.next)), pager(page, list.next));
    return !filtered || !list.next; // a search of thousands of jobs is not repeated unasked
  });
}

function nothing(filtered, more) {
  if (!filtered) return empty('No jobs yet', 'Run one with ', code('sandq run -- echo hello'), '.');
  return more ? empty('No match among these jobs', 'Choose Older to search further back.') : empty('No job matches', 'A job is forgotten some time after its result.');
}
