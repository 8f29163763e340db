//go:build linux

// Package fleet gives a test a whole deployment of real processes on loopback:
// dispatchers, workers, Redis, NATS and a private containerd, with a proxy on
// each link between them, a witness that counts starts, and a check for leaks.
// They can also be apart, each in a network namespace of its own.
//
// Call its methods from the test's own goroutine, unless one says otherwise.
package fleet

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/devstack"
	"github.com/sandq/sandq/internal/testenv"
)

// Config describes a fleet. The zero value has one dispatcher and no worker.
type Config struct {
	// Dispatchers is 1 unless set.
	Dispatchers, Workers int
	// WorkerExpiry is an hour unless set, so that a slow machine kills no worker.
	WorkerExpiry time.Duration
	// The flags come after the fleet's own, and so override them.
	DispatcherFlags, WorkerFlags []string
	// WorkerTags are the build tags of cmd/worker.
	WorkerTags string
	// JetStream is more of NATS's settings for it, such as "sync_interval: always".
	JetStream string
	// Templates is YAML for more templates, each on a line such as
	// "gpu: {<<: *actor, group: gpu}". The anchor stands for the default one.
	Templates []string
	// Apart puts each daemon and server on a Host of its own, and makes NATS a
	// cluster of three. The servers use the files in deployments/. There are no links.
	Apart bool
	// Sentinel gives a fleet that is apart a replica of Redis, and three sentinels.
	Sentinel bool
}

// Fleet is a running deployment. It is checked for leaks and removed when its test ends.
type Fleet struct {
	Redis, NATS, Containerd *Process
	Dispatchers             []*Dispatcher
	Workers                 []*Worker
	// A fleet that is apart has Cluster instead of NATS, and perhaps a Replica.
	Cluster []*Process
	Replica *Process

	// Client takes the dispatchers in turn for its connections, as a load balancer would.
	Client *client.Client
	Token  string
	// Ledger and Bus reach Redis and NATS past every link.
	Ledger *redis.Client
	Bus    *nats.Conn

	t          testing.TB
	cfg        Config
	dir        string
	redis      devstack.Redis
	nats       devstack.NATS
	containerd devstack.Containerd
	image      string
	witness    *witness
	jobs       atomic.Int64
	// These are set if it is apart. The test's own connections start from here.
	network           *Network
	here              *Host
	redisURL, natsURL string

	mu        sync.Mutex
	processes []*Process
	undo      []func()
}

// Start returns once the dispatchers serve and the workers have registered.
func Start(t testing.TB, cfg Config) *Fleet {
	t.Helper()
	dir, err := os.MkdirTemp("/var/tmp", "sandq-fleet") // images need a real disk
	testenv.Must(t, err)
	f := &Fleet{t: t, cfg: cfg, dir: dir, Token: api.NewID()}
	if cfg.Apart {
		f.network = NewNetwork(t)
		f.here = f.network.Host
	}
	f.guard()
	f.witness, err = startWitness(fmt.Sprintf("%.7s-", api.NewID()))
	f.must(err)
	f.onClose(f.witness.close)
	f.image = testenv.DockerTarball(t, f.Image())
	f.writeTemplates("limits: {timeout_s: 600, memory_mb: 64, disk_mb: 16}", cfg.Templates)
	f.startServers()
	for range max(cfg.Dispatchers, 1) {
		f.NewDispatcher().Launch()
	}
	f.Client = f.NewClient(client.Config{Patience: 5 * time.Minute})
	for range cfg.Workers {
		f.NewWorker().Launch()
	}
	for _, p := range f.Processes() {
		p.AwaitReady()
	}
	t.Cleanup(func() {
		if !t.Failed() {
			f.checkLeaks()
		}
	})
	return f
}

// Image returns the image of the default template, which holds only the actor.
func (f *Fleet) Image() testenv.Image {
	actor, err := os.ReadFile(f.program(module+"test/fleet/actor", ""))
	f.must(err)
	return testenv.NewImage(f.t, testenv.ImageConfig{}, testenv.ImageFile{Path: actorPath, Content: string(actor)})
}

func (f *Fleet) writeTemplates(limits string, others []string) {
	lines := []string{"templates:", fmt.Sprintf(`default: &actor {image: {tarball: %q}, images: ["**"], pool: {min: 1}, %s}`, f.image, limits)}
	f.must(os.WriteFile(f.path("templates.yaml"), []byte(strings.Join(append(lines, others...), "\n  ")), 0o600))
}

func (f *Fleet) startServers() {
	ctx := context.Background()
	if !f.cfg.Apart {
		f.redis = devstack.Redis{Dir: f.path("redis"), Port: f.reservePort(), Password: api.NewID()}
		f.Redis = f.newProcess("redis", f.path("redis/redis.log"), func() (*devstack.Process, error) { return f.redis.Start(ctx) })
	}
	f.containerd = devstack.Containerd{Dir: f.path("containerd")}
	f.Containerd = f.newProcess("containerd", f.path("containerd/containerd.log"), func() (*devstack.Process, error) { return f.containerd.Start(ctx) })
	if f.cfg.Apart {
		f.startCluster()
		f.startRedisApart()
		f.Containerd.Launch()
		return
	}
	f.nats = devstack.NATS{Dir: f.path("nats"), Port: f.reservePort(), Token: api.NewID()}
	f.must(os.WriteFile(f.path("nats.conf"), fmt.Appendf(nil, "listen: %q\nauthorization { token: %q }\njetstream { store_dir: %q\n%s\n}\n",
		f.nats.Addr(), f.nats.Token, f.nats.Dir, f.cfg.JetStream), 0o600))
	f.NATS = f.newProgram("nats", f.program(natsServer, ""), func() []string { return []string{"-c", f.path("nats.conf")} })
	f.NATS.Launch()
	f.Redis.Launch()
	f.Containerd.Launch()

	f.Ledger = redis.NewClient(&redis.Options{Addr: f.redis.Addr(), Password: f.redis.Password})
	f.onClose(func() { _ = f.Ledger.Close() })
	f.connectBus(f.nats.URL())
	f.NATS.ready = func() bool { return f.Bus.IsConnected() && f.Bus.FlushTimeout(time.Second) == nil }
}

func (f *Fleet) connectBus(url string, options ...nats.Option) {
	var err error
	options = append(options, nats.RetryOnFailedConnect(true), nats.MaxReconnects(-1), nats.ReconnectWait(20*time.Millisecond), nats.ReconnectJitter(0, 0))
	f.Bus, err = nats.Connect(url, options...)
	f.must(err)
	f.onClose(f.Bus.Close)
}

// answers reports whether a GET succeeds.
func (f *Fleet) answers(url string) bool {
	probe := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DisableKeepAlives: true, DialContext: f.here.DialContext}}
	reply, err := probe.Get(url)
	return err == nil && reply.Body.Close() == nil && reply.StatusCode == http.StatusOK
}

// NATSDir returns the folder in which JetStream stores.
func (f *Fleet) NATSDir() string { return f.nats.Dir }

// NATSURL returns the address of NATS, past every link.
func (f *Fleet) NATSURL() string { return f.nats.URL() }

// Processes returns the servers and then the daemons.
func (f *Fleet) Processes() []*Process {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.processes
}

// NewClient returns another client like Client.
func (f *Fleet) NewClient(cfg client.Config) *client.Client {
	var turn atomic.Uint64
	dispatchers := f.Dispatchers
	transport := &http.Transport{MaxIdleConnsPerHost: 64, DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return f.here.DialContext(ctx, network, dispatchers[turn.Add(1)%uint64(len(dispatchers))].front)
	}}
	cfg.URL, cfg.Token, cfg.HTTPClient = "http://"+dispatchers[0].front, f.Token, &http.Client{Transport: transport}
	c, err := client.New(cfg)
	f.must(err)
	f.onClose(c.Close)
	return c
}

// Eventually waits until a condition holds. It asks seldom enough for one that costs a request.
func (f *Fleet) Eventually(what string, condition func() bool) {
	f.t.Helper()
	testenv.Eventually(f.t, what, func() bool {
		if condition() {
			return true
		}
		time.Sleep(30 * time.Millisecond)
		return false
	})
}

func (f *Fleet) path(name string) string { return filepath.Join(f.dir, name) }

func (f *Fleet) must(err error) {
	f.t.Helper()
	testenv.Must(f.t, err)
}
