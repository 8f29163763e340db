import { get, post } from './api.js';
import { el, show } from './dom.js';
import { bytes, count, plural } from './format.js';
import { action, badge, bar, card, code, empty, faint, heading, table, when } from './parts.js';

export function workers(page) {
  const columns = [
    ['Worker', (w) => el('span', { class: 'named', title: `version ${w.version}` }, el('b', {}, w.id), faint(`${w.group} · ${bytes(w.memory_mb * 2 ** 20)}`))],
    ['State', (w) => [badge(w.state), w.stopping && badge('draining', 'stopping'), w.low_disk && badge('faulty', 'short of disk'), w.fault && el('p', {}, w.fault)], 'wide'],
    ['Slots', (w) => bar(w.slots, [['busy', w.busy_slots]], `${w.busy_slots} / ${w.slots}`)],
    ['Jobs', (w) => count(w.jobs), 'number'],
    ['Sessions', (w) => `${w.sessions} / ${w.max_sessions}`, 'number'],
    ['Pool', ({ pool }) => bar(pool.leased + pool.ready + pool.preparing, [['busy', pool.leased], ['good', pool.ready], ['wait', pool.preparing]],
      `${pool.leased} in use, ${pool.ready} warm`)],
    ['Warm starts', ({ pool }) => (pool.hits + pool.misses ? `${Math.floor((100 * pool.hits) / (pool.hits + pool.misses))}%` : faint('–')), 'number'],
    ['Started', (w) => when(w.started_at)],
    ['', (w) => !w.stopping && control(page, w), 'number'],
  ];
  page.poll(async () => {
    const list = (await get('workers')).workers;
    show(page.root, heading('Workers', faint(plural(list.length, 'worker'))), card('', list.length
      ? table(columns, list)
      : empty('No worker is alive', 'A worker joins by starting, with ', code('SANDQ_REDIS_URL'), ' and ', code('SANDQ_NATS_URL'), ' set.')));
  });
}

function control(page, { id, draining }) {
  if (draining) return action(page, 'Resume', '', () => post(`workers/${id}/resume`));
  return action(page, 'Drain', `Drain ${id}? It finishes its jobs, hibernates its sessions with their files, and takes no others until it is resumed.`, () => post(`workers/${id}/drain`));
}
