import { changeSession, get } from './api.js';
import { el, show } from './dom.js';
import { duration, moment, sentence, words } from './format.js';
import { jobTable } from './jobs.js';
import { LABEL_FIELD, action, address, badge, card, code, empty, facts, faint, heading, labels, named, notice, pager, searchForm, table, when } from './parts.js';

const STATES = ['active', 'parked', 'paused', 'hibernated', 'ended', 'lost'];

const end = (s) => (s.ended_at ?? s.expires_at ? when(s.ended_at ?? s.expires_at) : faint('never'));

export function sessions(page) {
  const { key, label, worker, state, cursor } = page.query, results = el('div', { class: 'stack' });
  const filtered = key || label || worker || state;
  const columns = [
    ['Session', (s) => named(address(`sessions/${s.id}`), s.key, s.id), 'wide'],
    ['State', (s) => [badge(s.state), s.error && badge('faulty', 'save or wake failed')]],
    ['Because', (s) => words(s.reason)],
    ['Template', (s) => s.template],
    ['Worker', (s) => s.worker || faint('–')],
    ['Created', (s) => when(s.created_at)],
    ['Ends', end],
    ['', (s) => controls(page, s), 'number'],
  ];
  page.root.append(heading('Sessions'), searchForm(page, [['key', 'Key'], LABEL_FIELD, ['worker', 'Worker']], ['state', 'State', STATES]), results);
  page.poll(async () => {
    const list = await get('sessions', { key, label, worker, state, cursor });
    show(results, card('', list.sessions.length ? table(columns, list.sessions) : nothing(filtered, list.next)), pager(page, list.next));
  });
}

function nothing(filtered, more) {
  if (!filtered) return empty('No sessions yet', 'A session keeps files and processes between jobs. Try ', code('sandq shell'), '.');
  return more ? empty('No match among these sessions', 'Choose Older to search further back.') : empty('No session matches', 'A key or a worker must match in full.');
}

function controls(page, { id, state }) {
  if (!page.may('sessions') || state === 'ended' || state === 'lost') return false;
  if (state === 'hibernated') return action(page, 'Wake', '', () => changeSession(id, 'resume'));
  return action(page, 'Hibernate', `Hibernate session ${id}? Its files are kept, but its processes and Python variables are not. Its next use wakes it.`,
    () => changeSession(id, 'hibernate'));
}

export function session(page) {
  page.poll(async () => {
    const [info, list] = await Promise.all([get(page.path), get(`${page.path}/jobs`, { cursor: page.query.cursor })]);
    show(page.root, heading(info.key || info.id, badge(info.state), controls(page, info)),
      el('div', { class: 'stack' }, notices(info)),
      el('div', { class: 'pair' }, card('Lifetime', lifetime(info)), card('Details', details(info))),
      card('Jobs', list.jobs.length ? jobTable(list.jobs) : empty('No jobs yet', 'Those that run in this session appear here.')), pager(page, list.next));
  });
}

const notices = (info) => [
  info.state === 'hibernated' && notice('wait', 'Hibernated', 'Its files are kept, and its processes and Python variables are gone. Its next use wakes it.'),
  info.error && notice('bad', 'Its last save or wake failed', `${sentence(info.error.message)} ${info.error.suggestion ?? ''}`),
  info.restored_from && notice('warn', 'Restored', `It replaced a lost session, and started with that one’s files as of ${moment(info.restored_from)}.`),
  info.checkpoint && notice('warn', 'Checkpoint', 'Its last saved files went to the snapshot ', code(info.checkpoint), '.',
    info.key && ' The next acquire of its key starts from that.'),
];

const lifetime = (info) => facts([
  ['Created', when(info.created_at)], ['Files saved', info.saved_at ? when(info.saved_at) : faint('not yet')],
  ['When idle', info.idle_timeout_s > 0 && `${info.on_idle} after ${duration(1000 * info.idle_timeout_s)}`],
  ['Idles', info.idles_at && when(info.idles_at)], ['Hibernates', info.hibernates_at && when(info.hibernates_at)],
  [info.ended_at ? 'Ended' : 'Ends', end(info)],
]);

const details = (info) => facts([
  ['Id', code(info.id)], ['Because', words(info.reason)], ['Template', info.template], ['Worker', info.worker],
  ['Replaced', info.replaced && el('a', { href: address(`sessions/${info.replaced}`) }, info.replaced)],
  ['Labels', Object.keys(info.labels).length > 0 && labels(info.labels, 'sessions')],
]);
