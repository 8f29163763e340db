//go:build linux

package machine

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"os"
	"path/filepath"
	"strings"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/hostfs"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/statedir"
)

const (
	// instanceKeyFile is in the worker's folder. It has the instance key: the string that tells the worker from any other with
	// its id on this machine: the folder's first path, or else sharedPrefix and a random id.
	instanceKeyFile = "place"
	// sharedPrefix marks a folder of the first release, which named all that it made after the id
	// alone. Sessions and images cannot be renamed, so such a worker keeps that name.
	sharedPrefix = "shared:"
)

// Namespace returns the containerd namespace of the worker whose Config has the
// folder dir. The names of its cgroups start with the same word.
func Namespace(workerID, dir string) string { return namespaceAt(workerID, findInstanceKey(dir)) }

func namespaceAt(workerID, instanceKey string) string {
	if isShared(instanceKey) {
		return "sandq-" + shortHash(workerID)
	}
	return "sandq-" + shortHash(workerID+"\x00"+instanceKey)
}

func findInstanceKey(dir string) string {
	if instanceKey, _ := os.ReadFile(filepath.Join(dir, instanceKeyFile)); len(instanceKey) > 0 {
		return string(instanceKey)
	}
	if _, err := os.Stat(filepath.Join(dir, runner.GuestName)); err == nil {
		return sharedPrefix + api.NewID()
	}
	path, _ := filepath.Abs(dir)
	return cmp.Or(path, dir)
}

func saveInstanceKey(dir statedir.Dir, instanceKey string) error {
	return hostfs.WriteFile(filepath.Join(dir.Path(), instanceKeyFile), 0o600, []byte(instanceKey))
}

// isShared reports whether another fleet's worker may have the same namespace and names of cgroups.
func isShared(instanceKey string) bool { return strings.HasPrefix(instanceKey, sharedPrefix) }

func shortHash(s string) string {
	sum := sha256.Sum256([]byte(s))
	return hex.EncodeToString(sum[:8])
}
