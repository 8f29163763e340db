// The dispatcher's HTTP API. The token stays in this tab, and leaves it only in a header.

const KEY = 'sandq-token';
const REPLY_MS = 15_000;
// A worker's time to copy a session's files.
const SANDBOX_MS = 600_000;

export const token = {
  get: () => sessionStorage.getItem(KEY),
  set: (value) => sessionStorage.setItem(KEY, value),
  forget: () => sessionStorage.removeItem(KEY),
};

// Refusal is an error of the API, or a failure to reach it, which has the status 0.
export class Refusal extends Error {
  constructor(status, { message, suggestion }) {
    super(message);
    Object.assign(this, { status, suggestion });
  }

  get passing() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

const unreachable = (status) =>
  new Refusal(status, { message: 'the dispatcher does not answer', suggestion: 'Check that it runs, and the network between here and there.' });

async function send(path, { method, query = {}, headers, signal }) {
  if (!/^[!-~]+$/.test(token.get() ?? '')) throw new Refusal(401, { message: 'a token has only printable ASCII characters' });
  const url = new URL(`../v1/${path}`, location.href);
  url.search = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  const reply = await fetch(url, { method, signal, cache: 'no-store', headers: { ...headers, Authorization: `Bearer ${token.get()}` } })
    .catch(() => Promise.reject(unreachable(0)));
  if (reply.ok) return reply;
  const body = await reply.json().catch(() => null);
  throw body?.error ? new Refusal(reply.status, body.error) : unreachable(0);
}

async function json(path, options, timeout = REPLY_MS) {
  const reply = await send(path, { ...options, signal: AbortSignal.timeout(timeout) });
  return reply.json().catch(() => Promise.reject(unreachable(0)));
}

export const get = (path, query) => json(path, { query });
export const post = (path, query) => json(path, { method: 'POST', query });
export const changeSession = (id, verb) => json(`sessions/${id}/${verb}`, { method: 'POST' }, SANDBOX_MS);

// events yields server-sent events. EventSource cannot, because it sends no token.
export async function* events(path, lastID, signal) {
  const reply = await send(path, { signal, headers: lastID ? { 'Last-Event-ID': lastID } : {} });
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ''; ;) {
    const { value, done } = await reader.read().catch(() => Promise.reject(unreachable(0)));
    if (done) return;
    const blocks = (rest + value).split('\n\n');
    rest = blocks.pop();
    for (const block of blocks) {
      const fields = Object.fromEntries(block.split('\n').map((line) => [line.slice(0, line.indexOf(':')), line.slice(line.indexOf(':') + 2)]));
      if (fields.event) yield { id: fields.id, name: fields.event, body: JSON.parse(fields.data) };
    }
  }
}
