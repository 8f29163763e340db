//go:build linux

package e2e

import (
	"crypto/rand"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/internal/worker"
)

// taskMB is the size of a task's own layer, which is on disk twice: as a blob, and unpacked.
const taskMB = 4

// taskImages is a registry of images that share a base, and a stack whose template
// "tasks" allows them. Each test brings the worker.
type taskImages struct {
	*stack
	host string
	base testenv.Image
	// layers has the digest of each image's last layer.
	layers map[string]string

	mu    sync.Mutex
	pulls map[string]int
	// gates hold back the layers that they name, until they are closed.
	gates map[string]chan struct{}
}

func startTaskImages(t *testing.T) *taskImages {
	r := &taskImages{layers: map[string]string{}, pulls: map[string]int{}, gates: map[string]chan struct{}{}}
	images := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if _, digest, isBlob := strings.Cut(request.URL.Path, "/blobs/sha256:"); isBlob && request.Method == http.MethodGet {
			r.mu.Lock()
			r.pulls[digest]++
			gate := r.gates[digest]
			r.mu.Unlock()
			if gate != nil {
				select {
				case <-gate:
				case <-request.Context().Done():
				}
			}
		}
		images.ServeHTTP(w, request)
	}))
	t.Cleanup(server.Close)
	r.host, r.base = server.Listener.Addr().String(), testenv.NewImage(t, testenv.ImageConfig{}, testenv.Probe(t, "/bin/probe"))
	r.push(t, "base", r.base)
	r.addTask(t, "warm", 0)
	r.stack = private(t, fmt.Sprintf(`
templates:
  default: {image: "%[1]s/base", pool: {min: 0}}
  tasks: {image: "%[1]s/warm", images: ["%[1]s/*"], group: tasks, pool: {min: 1}}`, r.host))
	return r
}

func (r *taskImages) push(t *testing.T, task string, img testenv.Image) {
	ref, err := name.ParseReference(r.host + "/" + task)
	testenv.Must(t, err)
	transport := new(http.Transport)
	defer transport.CloseIdleConnections()
	testenv.Must(t, remote.Write(ref, img, remote.WithTransport(transport)))
	manifest, err := img.Manifest()
	testenv.Must(t, err)
	r.layers[task] = manifest.Layers[len(manifest.Layers)-1].Digest.Hex
}

func (r *taskImages) addTask(t *testing.T, task string, sizeMB int) {
	data := make([]byte, sizeMB<<20)
	rand.Read(data)
	r.push(t, task, testenv.AddLayer(t, r.base,
		testenv.ImageFile{Path: "/name", Content: task}, testenv.ImageFile{Path: "/data-" + task, Content: string(data)}))
}

func (r *taskImages) startWorker(t *testing.T, budgetMB int64) (stop func()) {
	cfg := worker.DefaultConfig()
	cfg.RedisURL, cfg.NATSURL, cfg.Socket = r.dev.RedisURL, r.dev.NATSURL, r.dev.Socket
	cfg.Dir, cfg.Guest = filepath.Join(r.dir, "tasks-worker"), filepath.Join(testDir, runner.GuestName)
	cfg.Group, cfg.Slots, cfg.MemoryMB, cfg.ImageCacheMB, cfg.DrainTimeout = "tasks", 2, 1<<20, budgetMB, 0
	return runWorker(t, cfg)
}

func (r *taskImages) job(task, file string) api.JobRequest {
	return api.JobRequest{Template: "tasks", Image: r.host + "/" + task, Argv: []string{"probe", file}}
}

// visit runs a job in each image, one after another.
func (r *taskImages) visit(t *testing.T, tasks ...string) {
	t.Helper()
	for _, task := range tasks {
		expect(t, r.run(t, r.job(task, "/name")), api.StatusSucceeded, task+"\n")
	}
}

func (r *taskImages) pullsOf(task string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.pulls[r.layers[task]]
}

func (r *taskImages) expectPulls(t *testing.T, want int, tasks ...string) {
	t.Helper()
	for _, task := range tasks {
		if got := r.pullsOf(task); got != want {
			t.Errorf("the layer of %s was pulled %d times, want %d", task, got, want)
		}
	}
}

// awaitOnDisk waits until containerd's folders hold one blob and one unpacked copy
// of each of these layers, the base's and the warm template's, and nothing of any other.
func (r *taskImages) awaitOnDisk(t *testing.T, tasks ...string) {
	t.Helper()
	root := filepath.Join(r.dir, "containerd", "root")
	testenv.Eventually(t, fmt.Sprint("the disk holds only ", tasks), func() bool {
		for task, layer := range r.layers {
			file, want := "data-"+task, 0
			if task == "base" {
				file = "bin/probe"
			}
			if task == "base" || task == "warm" || slices.Contains(tasks, task) {
				want = 1
			}
			blobs, _ := filepath.Glob(root + "/*content*/blobs/sha256/" + layer)
			copies, _ := filepath.Glob(root + "/*overlayfs/snapshots/*/fs/" + file)
			if len(blobs) != want || len(copies) != want {
				return false
			}
		}
		return true
	})
}

func TestJobsImagesAreCachedWithinABudget(t *testing.T) {
	r := startTaskImages(t)
	for _, task := range []string{"a", "b", "c", "d"} {
		r.addTask(t, task, taskMB)
	}
	baseMB := 2*int64(len(testenv.Probe(t, "").Content))>>20 + 2
	roomFor := func(tasks int64) int64 { return baseMB + tasks*2*taskMB }
	stop := r.startWorker(t, roomFor(2))
	r.awaitOnDisk(t)

	t.Run("the least recently used goes, with its idle sandbox", func(t *testing.T) {
		r.visit(t, "a", "b", "a", "c")
		r.awaitOnDisk(t, "a", "c")
		r.visit(t, "a")
		r.expectPulls(t, 1, "a", "b", "c", "base")
		r.visit(t, "b")
		r.awaitOnDisk(t, "a", "b")
		r.expectPulls(t, 2, "b")
	})
	t.Run("that of a running job stays", func(t *testing.T) {
		id := r.start(t, r.job("a", "/dev/ptmx")) // a read that never ends
		r.visit(t, "c", "d")
		r.awaitOnDisk(t, "a", "d")
		if info, err := r.Info(t.Context(), id); err != nil || info.Status != api.StatusRunning {
			t.Errorf("got %+v (%v)", info, err)
		}
	})
	t.Run("a new process counts and uses those of the last", func(t *testing.T) {
		stop()
		stop = r.startWorker(t, roomFor(1))
		r.awaitOnDisk(t, "d")
		r.visit(t, "d")
		r.expectPulls(t, 1, "d", "warm", "base")
		stop()
	})

	r.startWorker(t, roomFor(1))
	t.Run("one that is larger than the budget is pulled once", func(t *testing.T) {
		r.addTask(t, "huge", int(roomFor(1)))
		r.visit(t, "huge")
		r.awaitOnDisk(t, "huge")
		r.visit(t, "huge")
		r.expectPulls(t, 1, "huge")
	})
	t.Run("evictions fail no job", func(t *testing.T) {
		tasks := []string{"a", "b", "c"}
		var callers sync.WaitGroup
		for first := range tasks {
			callers.Go(func() {
				for i := range 3 {
					task := tasks[(first+i*i)%len(tasks)]
					if job, err := r.Run(t.Context(), r.job(task, "/name")); err != nil || job.Stdout != task+"\n" {
						t.Errorf("%s: got %+v (%v)", task, job, err)
					}
				}
			})
		}
		callers.Wait()
		r.visit(t, "d")
		r.awaitOnDisk(t, "d")
	})
	t.Run("jobs that wait for a pull share it, and block no other", func(t *testing.T) {
		r.addTask(t, "slow", 0)
		gate := make(chan struct{})
		r.mu.Lock()
		r.gates[r.layers["slow"]] = gate
		r.mu.Unlock()
		var waiting []string
		for range 50 { // more than the worker can hold
			waiting = append(waiting, r.submit(t, r.job("slow", "/name")))
		}
		testenv.Eventually(t, "the pull begins", func() bool { return r.pullsOf("slow") > 0 })
		r.visit(t, "d")
		close(gate)
		for _, id := range waiting {
			expect(t, r.wait(t, id), api.StatusSucceeded, "slow\n")
		}
		r.expectPulls(t, 1, "slow", "warm", "base")
	})
}
