//go:build linux

package machine

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"os"
	"path/filepath"
	"strings"

	"github.com/containerd/errdefs"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/hostfs"
	"github.com/sandq/sandq/internal/runner"
)

const (
	// placeFile is in a runner's folder. It has the word that tells the worker from any other with
	// its id on this machine: the folder's first path, or else sharedPrefix and a random word.
	placeFile = "place"
	// sharedPrefix marks a folder of the first release, which named all that it made after the id
	// alone. Sessions and images cannot be renamed, so such a worker keeps that name.
	sharedPrefix = "shared:"
	// labelPlace is on a containerd namespace with such a name, and says which worker has its images.
	labelPlace = "sandq/place"
)

// Namespace returns the containerd namespace of the worker whose runner has the
// folder dir. The names of its cgroups start with the same word.
func Namespace(workerID, dir string) string { return namespaceAt(workerID, findPlace(dir)) }

func namespaceAt(workerID, place string) string {
	if strings.HasPrefix(place, sharedPrefix) {
		return "sandq-" + shortHash(workerID)
	}
	return "sandq-" + shortHash(workerID+"\x00"+place)
}

func findPlace(dir string) string {
	if place, _ := os.ReadFile(filepath.Join(dir, placeFile)); len(place) > 0 {
		return string(place)
	}
	if _, err := os.Stat(filepath.Join(dir, runner.GuestName)); err == nil {
		return sharedPrefix + api.NewID()
	}
	path, _ := filepath.Abs(dir)
	return cmp.Or(path, dir)
}

func (r *Machine) savePlace(place string) error {
	return hostfs.WriteFile(filepath.Join(r.dir, placeFile), 0o600, []byte(place))
}

// sharesName reports whether another fleet's worker may have this one's namespace and names of cgroups.
func (r *Machine) sharesName() bool { return !r.process && strings.HasPrefix(r.place, sharedPrefix) }

// claimNamespace reports whether a shared namespace is this worker's, as it is if no other has asked before.
func (r *Machine) claimNamespace(ctx context.Context) (bool, error) {
	store := r.client.NamespaceService()
	if err := store.Create(ctx, r.namespace, nil); err != nil && !errdefs.IsAlreadyExists(err) {
		return false, err
	}
	labels, err := store.Labels(ctx, r.namespace)
	if err != nil || labels[labelPlace] != "" {
		return labels[labelPlace] == r.place, err
	}
	return true, store.SetLabel(ctx, r.namespace, labelPlace, r.place)
}

func shortHash(s string) string {
	sum := sha256.Sum256([]byte(s))
	return hex.EncodeToString(sum[:8])
}
