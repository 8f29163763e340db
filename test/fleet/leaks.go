//go:build linux

package fleet

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/machine"
)

// Traces are things that exist, by kind.
type Traces map[string][]string

func (t Traces) add(kind string, names ...string) {
	if len(names) > 0 {
		t[kind] = append(t[kind], names...)
	}
}

func (t Traces) String() string {
	var text strings.Builder
	for _, kind := range slices.Sorted(maps.Keys(t)) {
		fmt.Fprintf(&text, "\n  %s (%d): %s", kind, len(t[kind]), strings.Join(t[kind][:min(len(t[kind]), 10)], ", "))
	}
	return text.String()
}

func (w *Worker) namespace() string { return machine.Namespace(w.ID, filepath.Join(w.Dir, "runner")) }

// Traces returns all that exists of the worker's sandboxes, and nothing of any other worker's.
func (w *Worker) Traces() Traces {
	ctx, namespace, found := context.Background(), w.namespace(), Traces{}
	found.add("cgroup", glob("/sys/fs/cgroup/"+namespace+".*", "/sys/fs/cgroup/*/"+namespace+".*")...)
	found.add("folder", glob(w.Dir+"/runner/sandboxes/*")...)
	found.add("mount", mounts(w.Dir+"/", "/"+namespace+"/")...)
	for _, pid := range shims(namespace) {
		found.add("shim", strconv.Itoa(pid))
	}
	for _, path := range glob("/sys/block/loop*/loop/backing_file") {
		if backing, _ := os.ReadFile(path); strings.HasPrefix(string(backing), w.Dir+"/") {
			found.add("loop device", path)
		}
	}
	daemon, err := containerd.New(w.fleet.containerd.Socket(), containerd.WithDefaultNamespace(namespace))
	w.fleet.must(err)
	defer daemon.Close()
	containers, err := daemon.ContainerService().List(ctx)
	w.fleet.must(err)
	for _, container := range containers {
		found.add("container", container.ID)
	}
	w.fleet.must(daemon.SnapshotService(runner.DefaultSnapshotter).Walk(ctx, func(_ context.Context, info snapshots.Info) error {
		if info.Kind != snapshots.KindCommitted { // those are images
			found.add("snapshot", info.Name)
		}
		return nil
	}))
	return found
}

// mounts returns the mount points whose paths contain any of the parts.
func mounts(parts ...string) (points []string) {
	table, _ := os.ReadFile("/proc/self/mounts")
	for line := range strings.Lines(string(table)) {
		point := strings.Fields(line)[1]
		if slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(point, part) }) {
			points = append(points, point)
		}
	}
	return points
}

// shims returns the processes that containerd started for one namespace.
func shims(namespace string) (pids []int) {
	for _, path := range glob("/proc/[0-9]*") {
		if command, _ := os.ReadFile(path + "/cmdline"); strings.Contains(string(command), "\x00-namespace\x00"+namespace+"\x00") {
			pid, _ := strconv.Atoi(filepath.Base(path))
			pids = append(pids, pid)
		}
	}
	return pids
}

func glob(patterns ...string) (paths []string) {
	for _, pattern := range patterns {
		matches, _ := filepath.Glob(pattern)
		paths = append(paths, matches...)
	}
	return paths
}

var (
	// lasting are the keys whose number does not grow with jobs, blobs or workers.
	lasting = regexp.MustCompile(`^sandq:(format|sequence|watch|lanes|token-edition|tokens|stored|store|record-bytes|object-charges|buckets|usage:.*|results|sizes|imports|templates|revisions|images|shares|blobs|objects|blob:@images:.*)$` +
		`|^asynq:(queues|servers|workers|\{.*\}:(processed|failed)(:.*)?)$`)
	// Redis frees these in their time. That of a batch is its tombstone.
	expiring = regexp.MustCompile(`^(asynq:servers|sandq:(batch|drain|turned-away)):`)
	// A ticket that a dead worker had just fetched stays under asynq's lease for
	// some minutes, and then comes back as a stale one.
	leased = regexp.MustCompile(`^(asynq:\{.*\}):(active|lease|retry|t:(.*))$`)
)

// Stored returns what Redis and JetStream hold beyond the fleet's settings and images.
func (f *Fleet) Stored() Traces {
	ctx, found := f.Context(), Traces{}
	keys, err := f.Ledger.Keys(ctx, "*").Result()
	f.must(err)
	images := 0
	for _, key := range keys {
		if strings.HasPrefix(key, "sandq:blob:@images:") {
			images++
		}
		if !lasting.MatchString(key) && !f.willBeFreed(ctx, key) {
			found.add("Redis key", key)
		}
	}
	if objects := f.Ledger.SCard(ctx, "sandq:objects").Val(); objects > int64(images) {
		found.add("Redis key", fmt.Sprintf("sandq:objects has %d members", objects))
	}
	if charges := f.Ledger.HLen(ctx, "sandq:object-charges").Val(); charges > int64(images) {
		found.add("Redis key", fmt.Sprintf("sandq:object-charges has %d fields", charges))
	}
	for _, key := range []string{"sandq:stored", "sandq:record-bytes"} {
		for _, tenant := range f.Ledger.HKeys(ctx, key).Val() {
			if tenant != "@images" {
				found.add("Redis key", key+" counts bytes of "+tenant)
			}
		}
	}
	for name, allowed := range map[string]int{"SANDQ_OUTPUT": 0, "SANDQ_RESULTS": 0, "SANDQ_BLOBS": images} {
		if state := f.stream(name).CachedInfo().State; int(state.NumSubjects) > allowed || state.Consumers > 0 {
			found.add("stream", fmt.Sprintf("%s has %d subjects and %d consumers", name, state.NumSubjects, state.Consumers))
		}
	}
	return found
}

func (f *Fleet) willBeFreed(ctx context.Context, key string) bool {
	if parts := leased.FindStringSubmatch(key); parts != nil {
		queue, task := parts[1], parts[3]
		return task == "" || f.Ledger.ZScore(ctx, queue+":lease", task).Err() == nil || f.Ledger.ZScore(ctx, queue+":retry", task).Err() == nil
	}
	return expiring.MatchString(key) && f.Ledger.TTL(ctx, key).Val() > 0
}

// AwaitNone fails the test unless all traces go. The kernel, containerd and the
// reaper each free things in the background.
func (f *Fleet) AwaitNone(traces func() Traces) {
	f.t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(200 * time.Millisecond) {
		found := traces()
		if len(found) == 0 {
			return
		}
		if time.Now().After(deadline) {
			f.t.Fatalf("leaked:%v", found)
		}
	}
}

// checkLeaks ends all faults, deletes the sessions, stops the workers in order, and lets the retention
// pass. Nothing may be left then. Every job must be final.
func (f *Fleet) checkLeaks() {
	f.t.Helper()
	f.Heal()
	f.deleteSessions()
	for _, w := range f.Workers {
		w.Terminate()
	}
	f.writeTemplates("max_limits: {timeout_s: 0.001}", nil) // output is kept for the longest run too
	for _, d := range f.Dispatchers {
		d.Kill()
	}
	last := f.Dispatchers[0]
	last.Flags = append(last.Flags, "--retention=1s")
	last.Restart()
	for _, w := range f.Workers {
		if ending := w.AwaitEnd(); !strings.Contains(ending, "(exit status 0)") {
			f.t.Error(ending)
		}
		f.AwaitNone(w.Traces)
	}
	f.AwaitNone(func() Traces {
		// An upload or a deletion that a fault cut short is due only after a long time.
		f.must(f.Ledger.ZUnionStore(f.Context(), "sandq:trash", &redis.ZStore{Keys: []string{"sandq:trash"}, Weights: []float64{0}}).Err())
		return f.Stored()
	})
}

// deleteSessions deletes the default tenant's sessions, which would otherwise keep their files for days.
func (f *Fleet) deleteSessions() {
	f.t.Helper()
	c := f.NewClient(client.Config{Patience: patience})
	var deletions errgroup.Group
	deletions.SetLimit(8)
	for options := (client.SessionListOptions{Limit: 500}); ; {
		page, err := c.ListSessions(f.Context(), options)
		f.must(err)
		for _, session := range page.Sessions {
			if session.State != api.SessionEnded {
				deletions.Go(func() error {
					_, err := c.DeleteSession(f.Context(), session.ID)
					return err
				})
			}
		}
		f.must(deletions.Wait())
		if options.Cursor = page.Next; page.Next == "" {
			return
		}
	}
}

// Heal ends every fault, starts what is not running, and waits until all serve.
func (f *Fleet) Heal() {
	f.t.Helper()
	for _, l := range f.Links() {
		l.Heal()
	}
	for _, p := range f.Processes() {
		p.Thaw()
		if !p.Running() {
			p.Launch()
		}
	}
	for _, p := range f.Processes() {
		p.AwaitReady()
	}
}

// Links returns every link.
func (f *Fleet) Links() (links []*Link) {
	if f.cfg.Apart {
		return nil
	}
	for _, d := range f.Dispatchers {
		links = append(links, d.HTTP, d.ToRedis, d.ToNATS)
	}
	for _, w := range f.Workers {
		links = append(links, w.ToRedis, w.ToNATS)
	}
	return links
}
