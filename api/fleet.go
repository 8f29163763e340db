package api

import (
	"net/http"
	"time"
)

// CodeWorkerNotFound is the code of a request that names no live worker.
const CodeWorkerNotFound Code = "worker_not_found"

// WorkerState is whether a worker takes jobs.
type WorkerState string

// The states. Only an active worker takes new jobs.
const (
	WorkerActive WorkerState = "active"
	// WorkerDraining still has jobs or sessions, and WorkerDrained has neither.
	WorkerDraining WorkerState = "draining"
	WorkerDrained  WorkerState = "drained"
	// WorkerFaulty waits for its disk or containerd to be mended.
	WorkerFaulty WorkerState = "faulty"
)

// WorkerStates lists every state.
func WorkerStates() []WorkerState {
	return []WorkerState{WorkerActive, WorkerDraining, WorkerDrained, WorkerFaulty}
}

// Pool describes a worker's sandboxes, apart from those of sessions.
type Pool struct {
	Ready     int   `json:"ready" doc:"Sandboxes that could take a job at once."`
	Leased    int   `json:"leased" doc:"Sandboxes that have a job."`
	Preparing int   `json:"preparing" doc:"Sandboxes that are starting, or being reset."`
	Hits      int64 `json:"hits" doc:"Leases since the worker started that found a warm sandbox."`
	Misses    int64 `json:"misses" doc:"Leases that had to wait for one."`
}

// FleetStatus is what the whole fleet has to do, and what it has to do it with.
type FleetStatus struct {
	Groups  []GroupStatus  `json:"groups" doc:"Each group that has a template, a worker or a job, by name."`
	Tenants []TenantStatus `json:"tenants" doc:"Each tenant that has unfinished jobs outside sessions, by name."`
	Storage []StoreStatus  `json:"storage"`
}

// GroupStatus is the load of one group of workers.
type GroupStatus struct {
	Name          string              `json:"name"`
	Queued        int64               `json:"queued"`
	Capped        int64               `json:"capped" doc:"Queued jobs that more workers would not start, because of their tenants' caps."`
	OutOfRoom     int64               `json:"out_of_room" doc:"Queued jobs that more workers would not start, because their tenants have no room for their output."`
	Running       int64               `json:"running"`
	BacklogAgeS   float64             `json:"backlog_age_s" doc:"Seconds since the oldest queued job outside a session was accepted."`
	Waiting       *Waiting            `json:"waiting,omitempty" doc:"Why its jobs wait, if any outside a session do."`
	Slots         int64               `json:"slots" doc:"Slots of its active workers."`
	BusySlots     int64               `json:"busy_slots" doc:"Those of them that are in use."`
	Sessions      int64               `json:"sessions" doc:"Sessions on its live workers."`
	Workers       map[WorkerState]int `json:"workers" doc:"Live workers by state. It has every state."`
	WorkersWanted int                 `json:"workers_wanted" doc:"How many workers an autoscaler should run."`
	Results       map[Status]int64    `json:"results" doc:"All results so far by status. It has every final status."`
}

// TenantStatus is one tenant's use of the fleet, apart from its sessions.
type TenantStatus struct {
	Name       string `json:"name"`
	Backlog    int64  `json:"backlog" doc:"Jobs that wait for the tenant's turn."`
	Active     int64  `json:"active" doc:"Jobs that run, or are next for a worker."`
	MaxRunning int64  `json:"max_running" doc:"The cap on active jobs, or 0 for none."`
	OutOfRoom  bool   `json:"out_of_room" doc:"Its backlog waits until it has room in the store."`
}

// StoreStatus is how full one store is.
type StoreStatus struct {
	Name       string `json:"name" enum:"redis,output,blobs"`
	UsedBytes  int64  `json:"used_bytes"`
	LimitBytes int64  `json:"limit_bytes"`
}

// FleetHistory is what one dispatcher has seen in the last minutes.
type FleetHistory struct {
	Samples []FleetSample `json:"samples" doc:"Oldest first."`
}

// FleetSample is the whole fleet at one moment.
type FleetSample struct {
	At      time.Time        `json:"at"`
	Queued  int64            `json:"queued"`
	Running int64            `json:"running"`
	Results map[Status]int64 `json:"results" doc:"All results so far by status."`
}

// WaitReason is the stable name of a cause for a job to be queued.
type WaitReason string

// The reasons.
const (
	WaitNone         WaitReason = "none"
	WaitNoWorker     WaitReason = "no_worker"
	WaitDraining     WaitReason = "draining"
	WaitWorkerFault  WaitReason = "worker_fault"
	WaitSlots        WaitReason = "slots_busy"
	WaitTenantCap    WaitReason = "tenant_cap"
	WaitImage        WaitReason = "image_loading"
	WaitInputs       WaitReason = "inputs_loading"
	WaitBackoff      WaitReason = "backoff"
	WaitSessionTurn  WaitReason = "session_turn"
	WaitSessionStart WaitReason = "session_starting"
	WaitSessionWake  WaitReason = "session_waking"
	WaitWorkerAbsent WaitReason = "worker_absent"
	WaitStarting     WaitReason = "starting"
	// WaitStorage is also for a running job that has ended, and has no room for its output.
	WaitStorage WaitReason = "storage_full"
	// WaitStore is only for such a job, whose store does not answer.
	WaitStore WaitReason = "store_unavailable"
)

// Waiting says why a job has not started.
type Waiting struct {
	Reason  WaitReason `json:"reason" doc:"A stable word. It is none for a job that waits for nothing."`
	Message string     `json:"message" doc:"The cause, and any remedy."`
	Ahead   int64      `json:"ahead,omitempty" doc:"At least this many jobs go first."`
	Worker  string     `json:"worker,omitempty" doc:"The worker that has the job or its session."`
	RetryAt *time.Time `json:"retry_at,omitempty" doc:"When its back-off ends."`
}

var fleetEntries = []CatalogueEntry{
	{CodeWorkerNotFound, http.StatusNotFound, false,
		"No live worker has that id.",
		"Use an id from \"sandq workers\". A worker that has stopped is not listed."},
}
