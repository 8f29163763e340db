package queue

import (
	"fmt"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/codec"
)

// WorkerRecord is a live worker as the ledger has it.
type WorkerRecord struct {
	api.Worker
	// These are from its last heartbeat. Condition and WorkerReport explain them.
	SessionsFull bool
	Waits        map[string]api.WaitReason
	Pace         Pace
}

func decodeWorker(fields map[string]string, jobs, sessions int) (WorkerRecord, error) {
	var report WorkerReport
	if packed := fields["report"]; packed != "" {
		if err := codec.Unmarshal([]byte(packed), &report); err != nil {
			return WorkerRecord{}, fmt.Errorf("read the report of worker %s: %w", fields["id"], err)
		}
	}
	w := api.Worker{
		ID: fields["id"], Group: fields["group"], Version: fields["version"], StartedAt: time.UnixMicro(integer(fields["started"])).UTC(),
		Slots: int(integer(fields["slots"])), BusySlots: report.BusySlots, MemoryMB: integer(fields["memory_mb"]), Pool: report.Pool,
		Jobs: jobs, Sessions: sessions, MaxSessions: int(integer(fields["max_sessions"])),
		Draining: fields["draining"] == "1", Stopping: fields["stopping"] == "1", LowDisk: fields["low_disk"] == "1", Fault: report.Fault,
	}
	switch {
	case fields["rested"] == "1" && jobs+sessions == 0:
		w.State = api.WorkerDrained
	case w.Draining:
		w.State = api.WorkerDraining
	case w.Fault != "":
		w.State = api.WorkerFaulty
	default:
		w.State = api.WorkerActive
	}
	return WorkerRecord{Worker: w, SessionsFull: fields["sessions_full"] == "1" || fields["full_for"] != "", Waits: report.Waits, Pace: report.Pace}, nil
}
