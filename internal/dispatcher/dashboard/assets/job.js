import { get, post } from './api.js';
import { el, show } from './dom.js';
import { bytes, duration, moment, relative, sentence } from './format.js';
import { Output } from './output.js';
import { action, address, badge, bar, card, code, facts, heading, labels, notice } from './parts.js';

export function job(page) {
  const summary = el('div', { class: 'stack' }), output = new Output(page);
  page.root.append(summary);
  page.poll(async () => {
    let info = await get(page.path, { output: 'false' });
    const waiting = info.status === 'queued' && await get(`${page.path}/waiting`);
    // A failed build's output is not the program's, and comes only with the whole job.
    if (info.status === 'failed' && info.stdout_bytes + info.stderr_bytes === 0) info = await get(page.path);
    show(summary,
      heading(info.name || info.id, badge(info.status), !info.finished_at && page.may('jobs')
        && action(page, 'Cancel job', `Cancel job ${info.id}? Its processes are killed.`, () => post(`${page.path}/cancel`, { output: 'false' }))),
      el('div', { class: 'stack' }, notices(info, waiting)),
      el('div', { class: 'pair' }, card('Timing', timing(info)), card('Details', details(info))),
      info.build && info.build.status !== 'succeeded' && card('The build failed', el('pre', {}, info.build.stdout, info.build.stderr)));
    output.start();
    return !info.finished_at;
  });
}

const notices = (info, waiting) => [
  waiting && waiting.reason !== 'none'
    && notice('wait', 'Why it waits', sentence(waiting.message), waiting.retry_at && ` It goes on ${relative(waiting.retry_at)}.`),
  info.error && notice('bad', info.error.code, `${sentence(info.error.message)} ${info.error.suggestion}`),
  info.state_reset && notice('warn', 'State reset',
    'Earlier Python variables are gone, and so are earlier processes if the session was just woken or restored. Its saved files are kept.'),
  (info.stdout_truncated || info.stderr_truncated) && notice('warn', 'Truncated', 'The program wrote more than its limit of output_bytes.'),
  info.output_deleted && notice('warn', 'Output deleted', 'It was deleted on request, or after its retention_s.'),
  info.output_lost && !info.output_deleted && notice('bad', 'Output lost', 'sandq failed to keep some of the output.'),
];

function timing(info) {
  const age = Math.max(Date.now() - new Date(info.created_at), 0), measured = info.exit_code !== null;
  const waited = info.status === 'queued' ? age : info.queue_ms, ran = info.status === 'running' ? Math.max(age - waited, 0) : info.run_ms;
  return [bar(waited + ran, [['wait', waited], ['busy', ran]], duration(waited + ran)), facts([
    ['Waited', duration(waited)], ['Ran', (measured || ran > 0) && duration(ran)],
    ['CPU time', measured && duration(info.cpu_ms)], ['Peak memory', measured && bytes(info.peak_memory_bytes)],
    ['Accepted', moment(info.created_at)], ['Finished', info.finished_at && moment(info.finished_at)],
  ])];
}

const details = (info) => facts([
  ['Id', code(info.id)], ['Exit code', info.exit_code], ['Signal', info.signal], ['Cases passed', info.cases_passed],
  ['Template', info.template], ['Worker', info.worker], ['Attempts', info.attempts],
  ['Batch', info.batch && el('a', { href: address('jobs', { batch: info.batch }) }, `${info.batch}, line ${info.line}`)],
  ['Retry of', info.retry_of && el('a', { href: address(`jobs/${info.retry_of}`) }, info.retry_of)],
  ['Session', info.session && el('a', { href: address(`sessions/${info.session}`) }, info.session)],
  ['Labels', Object.keys(info.labels).length > 0 && labels(info.labels)],
]);
