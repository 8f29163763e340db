//go:build linux

package process

import (
	"cmp"
	"context"
	"fmt"
	"os"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/direct"
	"github.com/sandq/sandq/internal/runner/disk"
	"github.com/sandq/sandq/internal/runner/guestclient"
	"github.com/sandq/sandq/internal/runner/guestfiles"
	"github.com/sandq/sandq/internal/runner/guestsession"
	"github.com/sandq/sandq/internal/runner/jobspec"
	"github.com/sandq/sandq/internal/runner/statedir"
)

// folder implements direct.Environment. A cell here is only a folder, with a working folder, a home and
// a TMPDIR in it. One guest serves all the sandbox's jobs.
type folder struct {
	dir   statedir.Dir
	guest string
	id    string
	// image is nil until the guest has been started.
	image *runner.Image
	// hasBase says that the files of the job's first step have been set aside.
	hasBase bool
}

func (f *folder) Folder() string { return cmp.Or(f.movedTo(), f.ownDir()) }

func (f *folder) ID() string           { return f.id }
func (f *folder) Image() *runner.Image { return f.image }
func (f *folder) Fits(int64) bool      { return true }
func (f *folder) Release()             {}

// Renew keeps the guest, which has no process left below it.
func (f *folder) Renew(ctx context.Context, _ int64, laterStep bool) error {
	if err := renewFiles(f.Folder(), laterStep, f.hasBase); err != nil {
		return err
	}
	f.hasBase = laterStep
	if f.image != nil {
		return nil
	}
	f.image = hostImage(f.Folder())
	if err := startGuest(f.guest, f.dir.Sandbox(f.id), f.id); err != nil {
		return err
	}
	return direct.AwaitGuest(ctx, f.dir, f.id)
}

// hostImage stands in for an image. Jobs get nothing of the worker's environment, which has its
// secrets, but where to find programs.
func hostImage(cellDir string) *runner.Image {
	hostname, _ := os.Hostname()
	return &runner.Image{Config: ocispec.ImageConfig{
		WorkingDir: cellDir + "/work",
		Env: []string{
			"PATH=" + cmp.Or(os.Getenv("PATH"), jobspec.DefaultPath), "HOME=" + cellDir + "/home", "TMPDIR=" + cellDir + "/tmp", "HOSTNAME=" + hostname,
		},
	}}
}

func (f *folder) Adapt(job *runner.Job) (*runner.Job, error) { return adapt(job, f.Folder()) }

func (f *folder) Limit(context.Context, *guestclient.Pool, api.Limits) (int64, error) { return 0, nil }

func (f *folder) Backend(guest *guestclient.Pool, _ guestsession.Record, onlyJob bool) guestsession.Backend {
	tracker := direct.NewTracker(guest, onlyJob, nil)
	return guestsession.Backend{
		Tracker: tracker, Freezer: tracker, Resources: resources{tracker}, Remove: f.Remove, Adapt: f.Adapt,
		Storage: guestfiles.Storage{Folder: f.Folder()},
	}
}

func (f *folder) MeterMemory() func() int64 { return func() int64 { return 0 } }

func (f *folder) EndJob(ctx context.Context, tracker guestsession.Tracker) error {
	return tracker.Kill(ctx, direct.AllRuns, false)
}

func (f *folder) Remove(ctx context.Context) error {
	if err := os.RemoveAll(f.dir.Session(f.id)); err != nil {
		return err
	}
	if err := killSandbox(ctx, f.id); err != nil {
		return fmt.Errorf("end the processes of sandbox %s: %w", f.id, err)
	}
	if err := f.moveBack(); err != nil {
		return err
	}
	return removeTree(f.dir.Sandbox(f.id))
}

// Disk returns nil, since a folder is on the host's own file system.
func (f *folder) Disk() *disk.Disk { return nil }
