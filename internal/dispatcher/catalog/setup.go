package catalog

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/blobs"
	"github.com/sandq/sandq/internal/dispatcher/fingerprint"
	"github.com/sandq/sandq/internal/image"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/retry"
	"github.com/sandq/sandq/internal/template"
)

const (
	setupPoll = 100 * time.Millisecond
	// The pause before a failed setup's next try doubles from the first of these to the second.
	setupPause, maxSetupPause = time.Minute, time.Hour
)

//go:embed setup.sh
var setupScript string

// setUp returns the layer that a template's setup adds to an image. Unless the fleet
// has it, a worker makes it in a job whose id comes from the content, so all
// dispatchers wait for the same one.
func (s *ImageStore) setUp(ctx context.Context, t *template.Template, base image.Pinned) (string, error) {
	setup := t.Source.Setup
	argv := slices.Concat([]string{"sh", "-c", setupScript, "setup", setup.Workdir, strconv.Itoa(len(setup.PythonPackages))}, setup.PythonPackages, setup.Commands)
	key := "setup-" + shortHash([]any{base.Key(), setup.Workdir, setup.PythonPackages, setup.Commands, setup.Env})
	if layer, err := s.sharedImage(ctx, key); layer != "" || err != nil {
		return layer, err
	}
	// A change to any of these may mend a failure, and so gets a try at once.
	series := key + "-" + shortHash([]any{argv, t.Group, setup.Network, setup.Limits, base.Login})[:8]
	for try, pause := 1, setupPause; ; try, pause = try+1, min(2*pause, maxSetupPause) {
		ref := queue.Ref{Tenant: queue.ImageTenant, ID: fmt.Sprintf("%s-%d", series, try)}
		record, err := s.ledger.Jobs.Get(ctx, ref)
		if errors.Is(err, queue.ErrNotFound) {
			record, err = s.submitSetup(ctx, ref, t, base, argv)
		}
		for err == nil && !record.Status().Final() {
			retry.Sleep(ctx, setupPoll)
			record, err = s.ledger.Jobs.Get(ctx, ref)
		}
		if err != nil {
			return "", err
		}
		layer, failure, err := s.setupOutcome(ctx, t, record)
		switch {
		case err != nil:
			return "", err
		case failure != nil && time.Since(*record.Info().FinishedAt) < pause:
			return "", failure
		case failure == nil:
			// A layer that is gone is made again by the next try.
			err := s.CheckStored(ctx, layer)
			if err == nil {
				return s.ledger.Images.Adopt(ctx, key, layer)
			}
			if !errors.Is(err, blobs.ErrNotFound) {
				return "", err
			}
		}
	}
}

func shortHash(v any) string { return fmt.Sprintf("%.12x", sha256.Sum256([]byte(fingerprint.Of(v)))) }

func (s *ImageStore) submitSetup(ctx context.Context, ref queue.Ref, t *template.Template, base image.Pinned, argv []string) (*queue.Record, error) {
	revision := t.SetupTemplate().Pin(base)
	if err := s.ledger.Templates.StoreRevision(ctx, revision); err != nil {
		return nil, err
	}
	s.log.Info("running a template's setup on a worker; this happens once", "template", t.Name, "group", t.Group, "job", ref.ID)
	spec := queue.Spec{Revision: revision.ID, Argv: argv, MergeStderr: true, Keep: api.KeepEnds}
	return s.ledger.Jobs.Submit(ctx, &queue.NewJob{
		Ref: ref, Fingerprint: "setup", Group: t.Group, Priority: api.PriorityHigh, Idempotent: true,
		Head: queue.Head{Name: "setup", Template: t.Name}, Revision: revision.ID, Spec: spec.Encode(),
	})
}
