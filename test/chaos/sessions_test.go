//go:build linux

package chaos_test

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"path"
	"slices"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/retry"
	"github.com/sandq/sandq/test/fleet/noise"
)

const (
	filesPerSession = 30
	// restTime is long enough for a drain to find a session quiet.
	restTime = 7 * time.Second
)

// passingErrors are those that a fault, or a full fleet, may give to a call on a session.
var passingErrors = []api.Code{
	api.CodeSessionLost, api.CodeSessionBusy, api.CodeSessionsFull, api.CodeSandboxFailed,
	api.CodeCallInterrupted, api.CodeWorkerUnreachable, api.CodeUnavailable,
}

// owner uses one key as an agent's backend would, and remembers what it was told. One goroutine may use it.
type owner struct {
	key    string
	client *client.Client
	random *rand.Rand

	// id is that of the key's session, and aliveAt is a time after which that still answered.
	id      string
	aliveAt time.Time
	writes  writes
	// unchecked has the files that were written since the last check. None is written again before the next.
	unchecked map[string]bool
	// savedAt is when the last successful snapshot or hibernation was asked for. No loss goes back further.
	savedAt time.Time
	// snapshot is the id of the latest snapshot, which must have inSnapshot.
	snapshot   string
	inSnapshot writes

	losses     []loss
	counts     map[string]int
	violations []string
}

// loss is a session that died under its owner.
type loss struct {
	session *api.Session
	aliveAt time.Time
}

func newOwner(c *client.Client, number int) *owner {
	return &owner{
		key: fmt.Sprint("owner", number), client: c, random: rand.New(rand.NewPCG(*seed, uint64(100+number))),
		writes: writes{}, unchecked: map[string]bool{}, counts: map[string]int{},
	}
}

func (o *owner) complain(format string, args ...any) {
	o.violations = append(o.violations, fmt.Sprintf("%s, at %s, %s", o.key, clock(time.Now()), fmt.Sprintf(format, args...)))
}

// work takes random steps until running ends. A step that is under way goes on.
func (o *owner) work(ctx, running context.Context) {
	for len(o.violations) == 0 && retry.Sleep(running, time.Duration(o.random.IntN(500))*time.Millisecond) {
		switch n := o.random.IntN(100); {
		case n < 30:
			o.try(ctx, "writes by a job", o.writeByJob)
		case n < 60:
			o.try(ctx, "writes by a file call", o.writeByCall)
		case n < 72:
			o.try(ctx, "hibernations", o.hibernate)
		case n < 77:
			o.try(ctx, "forks", o.fork)
		case n < 82:
			o.try(ctx, "snapshots", o.takeSnapshot)
		case n < 85 && o.snapshot != "":
			o.try(ctx, "starts from a snapshot", o.checkSnapshot)
		case n < 93:
			o.try(ctx, "releases", o.release)
		case n < 98:
			o.try(ctx, "acquires", o.acquire)
		default:
			retry.Sleep(running, restTime)
		}
	}
}

// try takes a step, and counts how it ended. It asks the key for a session if the one that it had is lost.
func (o *owner) try(ctx context.Context, steps string, step func(context.Context) error) (succeeded bool) {
	ctx, cancel := context.WithTimeout(ctx, callerPatience)
	defer cancel()
	err := step(ctx)
	if err == nil {
		o.counts[steps]++
		return true
	}
	refusal, known := errors.AsType[*api.Error](err)
	_, jobFailed := errors.AsType[unfinishedJob](err)
	switch {
	case jobFailed:
		o.counts[err.Error()]++
	case known && slices.Contains(passingErrors, refusal.Code):
		o.counts["calls that got "+string(refusal.Code)]++
	default:
		o.complain("failed in one of its %s, in session %s: %v", steps, o.id, err)
	}
	if known && refusal.Code == api.CodeSessionLost {
		o.try(ctx, "acquires", o.acquire)
	}
	return false
}

// acquire checks the files of a session that replaces the one that it knew.
func (o *owner) acquire(ctx context.Context) error {
	session, err := o.client.AcquireSession(ctx, api.SessionRequest{Key: o.key})
	if err != nil || session.ID == o.id {
		return err
	}
	if o.id != "" {
		if err := o.noteLoss(ctx, o.id, o.aliveAt); err != nil {
			return err
		}
		checkpoint := o.savedAt
		if session.RestoredFrom != nil {
			o.counts["sessions restored from a checkpoint"]++
			if session.RestoredFrom.After(checkpoint) {
				checkpoint = *session.RestoredFrom
			}
		}
		o.counts["writes after the checkpoint of a lost session"] += o.writes.excuseAfter(checkpoint)
	}
	o.id, o.aliveAt = session.ID, session.CreatedAt
	return o.checkFiles(ctx)
}

func (o *owner) noteLoss(ctx context.Context, id string, aliveAt time.Time) error {
	dead, err := o.client.GetSession(ctx, id)
	if err == nil {
		o.losses = append(o.losses, loss{dead, aliveAt})
		o.counts["sessions lost"]++
	}
	return err
}

// unfinishedJob is the status of a job that a fault has ended.
type unfinishedJob api.Status

func (u unfinishedJob) Error() string { return "jobs that ended as " + string(u) }

func (o *owner) writeByJob(ctx context.Context) error {
	return o.write(ctx, true, func(name string, size int) error {
		folder := path.Dir(name)
		job, err := o.client.Run(ctx, api.JobRequest{
			Session: o.id, Argv: []string{"/actor", "write", fmt.Sprint("write ", size)},
			Cwd: folder, Files: map[string]api.File{folder + "/input": {Text: new("")}},
		})
		if err != nil {
			return err
		}
		if job.StateReset {
			o.counts["jobs that followed a wake"]++
		}
		switch job.Status {
		case api.StatusSucceeded:
			return nil
		case api.StatusLost, api.StatusCanceled:
			return unfinishedJob(job.Status)
		case api.StatusError:
			return job.Error
		}
		return fmt.Errorf("its job printed %q, and is %s", job.Stderr, describe(&job.JobInfo))
	})
}

func (o *owner) writeByCall(ctx context.Context) error {
	return o.write(ctx, false, func(name string, size int) error {
		_, err := o.client.Files(o.id).WriteFile(ctx, name, noise.Bytes(size), client.WriteOptions{})
		return err
	})
}

func (o *owner) write(ctx context.Context, byJob bool, send func(name string, size int) error) error {
	name, size := fmt.Sprint(o.random.IntN(filesPerSession), "/noise"), 1+o.random.IntN(50_000)
	if o.random.IntN(25) == 0 {
		size += 1 << 20 // more than one chunk, as a rule
	}
	if o.unchecked[name] {
		if err := o.checkFiles(ctx); err != nil {
			return err
		}
	}
	o.unchecked[name] = true
	w, sent := write{size: size, byJob: byJob}, time.Now()
	err := send(name, size)
	if err == nil {
		w.confirmed, o.aliveAt = time.Now(), sent
	}
	o.writes[name] = append(o.writes[name], w)
	return err
}

func (o *owner) release(ctx context.Context) error {
	_, err := o.client.ReleaseSession(ctx, o.id)
	return err
}

// hibernate leaves the wake to the next step, whichever that is.
func (o *owner) hibernate(ctx context.Context) error {
	asked := time.Now()
	_, err := o.client.HibernateSession(ctx, o.id)
	if err == nil {
		o.savedAt, o.aliveAt = asked, asked
	}
	return err
}

func (o *owner) takeSnapshot(ctx context.Context) error {
	asked := time.Now()
	snapshot, err := o.client.SnapshotSession(ctx, o.id)
	if err == nil {
		o.savedAt, o.snapshot, o.inSnapshot = asked, snapshot.ID, o.writes.clone()
	}
	return err
}

func (o *owner) checkSnapshot(ctx context.Context) error {
	if err := o.release(ctx); err != nil { // that lets it make way in a full fleet
		return err
	}
	session, err := o.client.AcquireSession(ctx, api.SessionRequest{Snapshot: o.snapshot})
	if err != nil {
		return err
	}
	return o.checkCopy(ctx, "a start from snapshot "+o.snapshot, session, o.inSnapshot)
}

func (o *owner) fork(ctx context.Context) error {
	if err := o.release(ctx); err != nil {
		return err
	}
	forks, err := o.client.ForkSession(ctx, o.id, api.ForkRequest{})
	if err != nil {
		return err
	}
	return o.checkCopy(ctx, "a fork", &forks[0], o.writes)
}

// checkCopy checks a session that was made to have some files, and deletes it.
func (o *owner) checkCopy(ctx context.Context, what string, session *api.Session, want writes) error {
	err := o.compare(ctx, what, session.ID, want)
	if refusal, known := errors.AsType[*api.Error](err); known && refusal.Code == api.CodeSessionLost {
		err = o.noteLoss(ctx, session.ID, session.CreatedAt)
	}
	if _, failure := o.client.DeleteSession(ctx, session.ID); failure != nil {
		return failure
	}
	return err
}

func (o *owner) checkFiles(ctx context.Context) error {
	err := o.compare(ctx, "its session", o.id, o.writes)
	if err == nil {
		clear(o.unchecked)
	}
	return err
}

func (o *owner) compare(ctx context.Context, what, id string, want writes) error {
	files, err := readFiles(ctx, o.client.Files(id))
	if err != nil {
		return err
	}
	for _, problem := range want.compare(files) {
		o.complain("found in %s, %s, that %s", what, id, problem)
	}
	o.counts["files checked"] += len(want)
	return nil
}

func readFiles(ctx context.Context, from client.Files) (map[string][]byte, error) {
	tree, err := from.OpenTree(ctx, ".", client.TreeOptions{})
	if err != nil {
		return nil, err
	}
	defer tree.Close()
	files := map[string][]byte{}
	for archive := tar.NewReader(tree); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files, nil
		}
		if err == nil {
			files[path.Clean(header.Name)], err = io.ReadAll(archive)
		}
		if err != nil {
			return nil, err
		}
	}
}
