//go:build linux

package fleet

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sandq/sandq/internal/devstack"
)

// Daemon is a dispatcher or a worker, with links of its own to the servers.
type Daemon struct {
	*Process
	ToRedis, ToNATS *Link
	// Flags apply from the next start.
	Flags []string
}

// Dispatcher is a process of cmd/dispatcher.
type Dispatcher struct {
	Daemon
	// HTTP is the link from clients.
	HTTP *Link
	// Addr is where it listens, past that link.
	Addr string
	// front is where clients connect.
	front string
}

// Worker is a process of cmd/worker. All of a fleet share one containerd.
type Worker struct {
	Daemon
	ID, Dir string
}

func (d *Daemon) describe(f *Fleet, name, path string, flags ...[]string) {
	redisURL, natsURL := f.redisURL, f.natsURL
	if !f.cfg.Apart {
		d.ToRedis, d.ToNATS = f.newLink(name+" to redis", f.redis.Addr()), f.newLink(name+" to nats", f.nats.Addr())
		redisURL, natsURL = "redis://:"+f.redis.Password+"@"+d.ToRedis.Addr, "nats://"+f.nats.Token+"@"+d.ToNATS.Addr
	}
	d.Flags = append([]string{
		"--log-format=text", "--redis-url=" + redisURL, "--nats-url=" + natsURL, fmt.Sprint("--allow-unsafe-redis=", f.cfg.Sentinel),
	}, slices.Concat(flags...)...)
	d.Process = f.newProgram(name, path, func() []string { return d.Flags })
}

// NewDispatcher adds a dispatcher that has not started. Only later clients use it.
func (f *Fleet) NewDispatcher(flags ...string) *Dispatcher {
	name, host, d := fmt.Sprintf("dispatcher%d", len(f.Dispatchers)+1), f.newHost(), new(Dispatcher)
	var addr string
	if host != nil {
		addr = host.IP + ":7070"
		d.front = addr
	} else {
		addr = loopback(f.reservePort())
		d.HTTP = f.newLink("clients to "+name, addr)
		d.front = d.HTTP.Addr
	}
	d.describe(f, name, f.program(module+"cmd/dispatcher", ""), []string{
		"--listen=" + addr, "--config=" + f.path("templates.yaml"), "--worker-expiry=" + cmp.Or(f.cfg.WorkerExpiry, time.Hour).String(),
	}, f.cfg.DispatcherFlags, flags)
	d.Addr = addr
	d.Host, d.ready = host, func() bool { return f.answers("http://" + addr + "/readyz") }
	f.Dispatchers = append(f.Dispatchers, d)
	return d
}

// NewWorker adds a worker that has not started. It has two slots unless a flag says otherwise.
func (f *Fleet) NewWorker(flags ...string) *Worker {
	name := fmt.Sprintf("worker%d", len(f.Workers)+1)
	w := &Worker{ID: f.witness.prefix + name, Dir: f.path(name)}
	guest := f.program(module+"cmd/sandq-guest", "")
	w.describe(f, name, f.program(module+"cmd/worker", f.cfg.WorkerTags), []string{
		"--id=" + w.ID, "--dir=" + w.Dir, "--containerd=" + f.containerd.Socket(), "--guest=" + guest, "--slots=2",
	}, f.cfg.WorkerFlags, flags)
	w.Host = f.newHost()
	// Until the new process registers, the ledger may still list the old one.
	var launched time.Time
	launch := w.launch
	w.launch = func() (*devstack.Process, error) {
		launched = time.Now()
		return launch()
	}
	w.ready = func() bool { return w.Registered().After(launched) }
	f.Workers = append(f.Workers, w)
	f.onClose(func() { f.reclaim(w, guest) })
	return w
}

// AddWorker starts one more worker, and waits until it has registered.
func (f *Fleet) AddWorker(flags ...string) *Worker {
	f.t.Helper()
	w := f.NewWorker(flags...)
	w.Restart()
	return w
}

// Registered returns when the worker's live incarnation began, or zero if it has none.
func (w *Worker) Registered() time.Time {
	ctx, ledger := context.Background(), w.fleet.Ledger
	incarnation := ledger.HGet(ctx, "sandq:incarnations", w.ID).Val()
	micros, err := ledger.HGet(ctx, "sandq:worker:"+incarnation, "started").Int64()
	if err != nil {
		return time.Time{}
	}
	return time.UnixMicro(micros)
}

// Held returns how many jobs the ledger says that the worker holds, claimed or not.
func (w *Worker) Held() int {
	ctx, ledger := context.Background(), w.fleet.Ledger
	return int(ledger.SCard(ctx, "sandq:held:"+ledger.HGet(ctx, "sandq:incarnations", w.ID).Val()).Val())
}
