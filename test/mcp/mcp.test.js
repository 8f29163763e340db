// Drives "sandq mcp" with the protocol's own TypeScript client. "make test-mcp" runs it inside "sandq dev".
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { readdirSync, readFileSync } from "node:fs";
import { request } from "node:http";
import { after, test } from "node:test";
import { setTimeout as pause } from "node:timers/promises";
import { fileURLToPath } from "node:url";

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const sandq = fileURLToPath(new URL("../../bin/sandq", import.meta.url));
const pixel = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

async function connect(t, transport) {
  const client = new Client({ name: "test", version: "1" });
  await client.connect(transport);
  t.after(() => client.close());
  const call = (name, args, options) => client.callTool({ name, arguments: args }, undefined, { timeout: 300_000, ...options });
  const expecting = (isError) => async (name, args) => {
    const result = await call(name, args);
    const text = result.content.map((part) => part.text).join("\n");
    assert.equal(Boolean(result.isError), isError, text);
    return text;
  };
  return { client, transport, call, ok: expecting(false), refused: expecting(true) };
}

const overStdio = (t, ...args) => connect(t, new StdioClientTransport({ command: sandq, args: ["mcp", ...args], env: process.env }));

const listener = spawn(sandq, ["mcp", "--listen", "127.0.0.1:0", "--label", "over=http"], { stdio: ["ignore", "inherit", "pipe"] });
const url = new URL(String(await once(listener.stderr, "data")).match(/http:\S+/)[0]);
after(() => listener.kill() && once(listener, "exit"));

const bearer = (token) => ({ Authorization: `Bearer ${token}` });
const overHTTP = (t, token = process.env.SANDQ_TOKEN) =>
  connect(t, new StreamableHTTPClientTransport(url, { requestInit: { headers: bearer(token) } }));

async function get(path, token = process.env.SANDQ_TOKEN) {
  return (await fetch(process.env.SANDQ_URL + path, { headers: bearer(token) })).json();
}

const sessionOver = async (label, token) => (await get("/v1/sessions", token)).sessions.find((s) => s.labels.over === label);

async function eventually(condition) {
  for (const deadline = Date.now() + 90_000; !(await condition()); await pause(20)) assert.ok(Date.now() < deadline, `never: ${condition}`);
}

for (const [name, open] of [["stdio", overStdio], ["HTTP", overHTTP]]) {
  test(`every tool works over ${name}`, async (t) => {
    const { client, call, ok, refused } = await open(t);
    assert.deepEqual((await client.listTools()).tools.map((tool) => tool.name).sort(),
      ["grep", "list_files", "read_file", "run_command", "run_python", "view_image", "write_file"]);
    assert.equal(await ok("write_file", { path: "a/é.txt", content: "one\n" }), "a/é.txt now has 4 bytes");
    await ok("write_file", { path: "a/é.txt", content: "-n 100%d\n", append: true });
    assert.equal(await ok("read_file", { path: "a/é.txt", first_line: 2 }), "-n 100%d\n");
    assert.equal(await ok("list_files", { depth: 2 }), "a/\na/é.txt (13 bytes)");
    assert.equal(await ok("grep", { pattern: "-N", ignore_case: true }), "a/é.txt:2:-n 100%d");
    assert.equal(await refused("run_command", { command: "cat - é.txt | head -2; echo bad >&2; exit 3", stdin: "in\n", cwd: "a" }),
      "exit code 3\nstdout:\nin\none\nstderr:\nbad");
    await ok("run_python", { code: `import base64; k = 7; open("p", "wb").write(base64.b64decode("${pixel}"))` });
    assert.equal(await ok("run_python", { code: "k * 6" }), "exit code 0\nvalue:\n42");
    assert.deepEqual((await call("view_image", { path: "p" })).content, [{ type: "image", mimeType: "image/png", data: pixel }]);
  });
}

test("long output keeps its ends and says what was cut", async (t) => {
  const { ok } = await overStdio(t, "--max-output", "100");
  assert.match(await ok("run_command", { command: "seq 1000 | tee n" }), /^exit code 0\nstdout:\n1\n2\n.*\[\.\.\. 3793 bytes cut here \.\.\.\].*999\n1000$/s);
  assert.match(await ok("run_command", { command: "seq 1000000" }), /\[\.\.\. more than \d+ bytes cut here \.\.\.\].*\n1000000$/s);
  assert.match(await ok("read_file", { path: "n" }), /3793 bytes cut.*first_line and lines/s);
});

test("no reply is too large for the client", async (t) => {
  const { call, ok, refused } = await overStdio(t, "--max-output", "30000000");
  // This stands in for matplotlib, which the image lacks, with eight figures of 1 MiB.
  const figures = await call("run_python", { code: `
import os, sys, types
class Figure:
    def savefig(self, file, **options): file.write(os.urandom(1 << 20))
kept = 7
pyplot = sys.modules["matplotlib.pyplot"] = types.ModuleType("matplotlib.pyplot")
numbers = list(range(8))
pyplot.get_fignums, pyplot.figure, pyplot.close = numbers.copy, lambda number: Figure(), numbers.remove` });
  assert.equal(figures.content.filter((part) => part.type === "image").length, 6);
  assert.match(figures.content.at(-1).text, /^2 of the images did not fit/);

  // JSON takes six bytes for each of these characters.
  await ok("run_command", { command: "{ echo first; head -c 3M /dev/zero | tr '\\0' '\\1'; echo last; } >controls" });
  assert.match((await ok("read_file", { path: "controls" })).replaceAll("\x01", ""), /^first\s+\[\.\.\. \d+ bytes cut here \.\.\.\]\s+last\n$/);
  assert.match(await ok("run_command", { command: "head -c 1M controls; head -c 1M controls >&2" }), /bytes cut here/);
  assert.match(await refused("run_command", { command: "true", timeout_s: "x".repeat(11 << 20) }), /timeout_s/);
  assert.equal(await ok("run_python", { code: "kept" }), "exit code 0\nvalue:\n7");
});

test("a proxy may pass any Host, but a page under a rebound name is refused", async () => {
  const initialize = { protocolVersion: "2025-06-18", capabilities: {}, clientInfo: { name: "test", version: "1" } };
  const status = async (headers) => {
    const accepts = { "Content-Type": "application/json", Accept: "application/json, text/event-stream" };
    const sent = request(url, { method: "POST", agent: false, headers: { ...accepts, ...headers } });
    sent.end(JSON.stringify({ jsonrpc: "2.0", id: 1, method: "initialize", params: initialize }));
    const [reply] = await once(sent, "response");
    return reply.resume().statusCode;
  };
  const token = bearer(process.env.SANDQ_TOKEN);
  assert.equal(await status({ ...token, Host: "mcp.example.com" }), 200);
  assert.equal(await status({ ...token, Host: "mcp.example.com", Origin: "https://mcp.example.com" }), 200);
  assert.equal(await status({ ...token, Origin: url.origin }), 200);
  assert.equal(await status({ Host: "mcp.example.com" }), 401);
  assert.equal(await status({ ...token, Host: "mcp.example.com", Origin: "https://other.example.com" }), 403);
  assert.equal(await status({ ...token, Host: `rebound.example.com:${url.port}`, Origin: `http://rebound.example.com:${url.port}` }), 403);
});

test("refusals carry their advice", async (t) => {
  const { ok, refused } = await overStdio(t);
  assert.match(await refused("read_file", { path: "missing" }), /^\w+_not_found: .*missing.*\. \S/);
  assert.match(await refused("read_file", { path: "/bin/sh" }), /not text\. Use view_image/);
  assert.match(await refused("view_image", { path: "/etc/passwd" }), /text\/plain.*Convert it/);
  assert.match(await refused("run_command", { command: "sleep 999", timeout_s: 0.1 }), /^timed out: give a larger timeout_s/);
  assert.match(await refused("run_python", { code: "1 / 0" }), /ZeroDivisionError/);
  assert.match(await refused("run_command", { cmd: "true" }), /cmd|command/);
  assert.equal(await ok("run_command", { command: "true" }), "exit code 0");

  const guarded = await overStdio(t, "--template", "guarded");
  assert.equal(await guarded.ok("run_command", { command: "echo 'a b'" }), "exit code 0\nstdout:\na b");
  assert.match(await guarded.refused("run_command", { command: "rm -r /" }), /^command_denied: .*echo/s);
  assert.match(await (await overStdio(t, "--template", "absent")).refused("list_files", {}), /^unknown_template: .*Use one of: default/);
});

test("a call that is given up is killed, and a sandbox that is gone is replaced", async (t) => {
  const { client, call, ok, refused } = await overStdio(t, "--label", "over=stdio");
  await ok("write_file", { path: "kept", content: "" });
  const { id } = await sessionOver("stdio");
  const last = async () => (await get(`/v1/sessions/${id}/jobs`)).jobs[0]?.status;
  const abort = new AbortController();
  const slow = assert.rejects(call("run_command", { command: "sleep 999" }, { signal: abort.signal }));
  await eventually(async () => (await last()) === "running");
  abort.abort();
  await slow;
  await eventually(async () => (await last()) === "canceled");

  execFileSync(sandq, ["session", "delete", id]);
  assert.match(await refused("run_command", { command: "true" }), /^session_ended: .*next call gets a new sandbox/);
  assert.match(await ok("list_files", {}), /^This sandbox is new.*\n\[empty\]$/);
  const second = await sessionOver("stdio");
  await client.close();
  await eventually(async () => (await get(`/v1/sessions/${second.id}`)).state === "ended");
});

// killSandboxOf kills the first process of the sandbox in which a command line has this argument.
async function killSandboxOf(argument) {
  const read = (pid, file) => {
    try {
      return readFileSync(`/proc/${pid}/${file}`, "utf8");
    } catch {
      return ""; // it has ended, or is no process
    }
  };
  const status = (pid, field) => read(pid, "status").match(new RegExp(`^${field}:\t(.*)`, "m"))[1].split("\t").map(Number);
  let pid;
  await eventually(() => (pid = readdirSync("/proc").find((name) => read(name, "cmdline").split("\0").includes(argument))));
  while (status(pid, "NSpid").at(-1) !== 1) [pid] = status(pid, "PPid");
  assert.ok(status(pid, "NSpid").length > status("self", "NSpid").length, "the process is in no sandbox");
  process.kill(Number(pid), "SIGKILL");
}

test("commands overlap, and the model hears of a wake and of a restore", async (t) => {
  const { ok, refused } = await overStdio(t, "--label", "over=wake");
  const run = (command) => ok("run_command", { command });
  await run("mkfifo pipe");
  await Promise.all([run("cat pipe >kept; rm pipe"), run("echo met >pipe")]);
  const { id, hibernates_at } = await sessionOver("wake");
  assert.ok(hibernates_at, "the session has a TTL");

  execFileSync(sandq, ["session", "hibernate", id]);
  assert.match(await run("cat kept"), /processes and Python variables are gone\. Files are kept\.\nexit code 0\nstdout:\nmet$/);
  const marker = randomUUID();
  assert.equal(await run(`sh -c 'sleep 999; true' ${marker} &`), "exit code 0");
  assert.equal(await run("true"), "exit code 0");

  await killSandboxOf(marker);
  await eventually(async () => (await get(`/v1/sessions/${id}`)).state === "lost");
  assert.match(await refused("read_file", { path: "kept" }), /^session_lost: .*which files could be restored/);
  assert.match(await ok("read_file", { path: "kept" }), /^The sandbox was lost, and has been restored with its files as of .*\nmet\n$/);
});

test("a signal ends the server and its sandbox during a call, but a broken pipe does not", async (t) => {
  const { transport, call, ok } = await overStdio(t, "--label", "over=signal");
  process.kill(transport.pid, "SIGPIPE");
  await ok("list_files", {});
  const { id } = await sessionOver("signal");
  const slow = call("run_command", { command: "sleep 999" }).catch(() => {});
  await eventually(async () => (await get(`/v1/sessions/${id}/jobs`)).jobs[0]?.status === "running");
  process.kill(transport.pid, "SIGTERM");
  await eventually(async () => (await get(`/v1/sessions/${id}`)).state === "ended");
  await slow;
});

test("a key keeps the sandbox for the next connection", async (t) => {
  const first = await overStdio(t, "--key", "notes");
  await first.ok("write_file", { path: "kept", content: "yes" });
  await first.client.close();
  assert.equal(await (await overStdio(t, "--key", "notes")).ok("read_file", { path: "kept" }), "yes");
});

test("over HTTP each caller acts with its own token, in its own sandbox", async (t) => {
  await assert.rejects(overHTTP(t, "not-a-token-of-this-stack"), { code: 401 });
  const token = execFileSync(sandq, ["token", "create", "--tenant", "other"], { encoding: "utf8", stdio: ["ignore", "pipe", "ignore"] }).trim();
  const [mine, theirs] = [await overHTTP(t), await overHTTP(t, token)];
  await mine.ok("write_file", { path: "mine", content: "" });
  assert.equal(await theirs.ok("list_files", {}), "[empty]");
  const borrowed = await fetch(url, { method: "DELETE", headers: { ...bearer(token), "Mcp-Session-Id": mine.transport.sessionId } });
  assert.equal(borrowed.status, 403);

  const { id } = await sessionOver("http", token);
  await theirs.transport.terminateSession();
  await eventually(async () => (await get(`/v1/sessions/${id}`, token)).state === "ended");
});
