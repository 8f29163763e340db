//go:build linux

package guestsession

import (
	"encoding/json"
	"os"
	"path/filepath"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/disk"
	"github.com/sandq/sandq/internal/runner/jobspec"
	"github.com/sandq/sandq/internal/runner/statedir"
)

// A session's folder has these two files, and a marker for each run of an unfinished job.
const (
	recordFile = "session.json"
	// interpreterFile holds the run of the session's interpreter.
	interpreterFile = "python"
)

const recordVersion = 1

// Record is what a later process of the worker needs to take a session over.
type Record struct {
	V       int                 `json:"v"`
	Name    string              `json:"name"`
	Workdir string              `json:"workdir"`
	Digest  string              `json:"image_digest"`
	Config  ocispec.ImageConfig `json:"image_config"`
	User    string              `json:"user"`
	Env     []string            `json:"env"`
	DiskMB  int64               `json:"disk_mb"`
	CPUs    float64             `json:"cpus"`
	// These two are empty in format 1, and DiskDevice also for a session that has no scratch disk.
	Tenant     string `json:"tenant,omitempty"`
	DiskDevice string `json:"disk_device,omitempty"`
	// HadPython says that the session had Python variables before it came here. A later process does not need it.
	HadPython bool `json:"-"`
	// The rest is for a direct guest. MemoryCeiling is in bytes, and includes the runtime's own.
	Runtime       string `json:"runtime,omitempty"`
	PIDs          int64  `json:"pids,omitempty"`
	MemoryCeiling int64  `json:"memory_ceiling,omitempty"`
}

// NewRecord describes a session that has the user, folder, variables and limits of base.
func NewRecord(name, workdir string, image *runner.Image, base *runner.Job) Record {
	return Record{
		V: recordVersion, Name: name, Workdir: workdir, Digest: image.Digest, Config: image.Config,
		User: jobspec.User(base, &image.Config), Env: jobspec.Env(base, &image.Config),
		DiskMB: base.Limits.DiskMB, CPUs: base.Limits.CPUs, Tenant: base.Tenant, HadPython: base.HadPython,
	}
}

// ReadRecord returns the record of a session. If a later release wrote it, the error is a *codec.VersionError.
func ReadRecord(dir statedir.Dir, id string) (record Record, err error) {
	data, err := os.ReadFile(filepath.Join(dir.Session(id), recordFile))
	if err != nil {
		return record, err
	}
	if err := json.Unmarshal(data, &record); err != nil {
		return record, err
	}
	return record, codec.CheckVersion("the session in "+dir.Session(id), record.V, recordVersion)
}

// AdoptDisk returns the session's disk, or nil if the record names none.
func (r *Record) AdoptDisk(disks *disk.Guard) (*disk.Disk, error) {
	if r.DiskDevice == "" {
		return nil, nil
	}
	return disks.Adopt(r.DiskDevice, r.DiskMB, r.Tenant)
}

func (r *Record) write(folder string) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	// A session does not outlive its machine, so its file need not reach the disk.
	return os.WriteFile(filepath.Join(folder, recordFile), data, 0o600)
}
