// Package keys owns the name of every key that sandq has in Redis, apart from
// asynq's. Go and Lua both write keys.Outbox or keys.Job(ref): package script puts
// the names into the Lua. They are part of the stored format, and must not change.
//
// A ref is "<tenant>:<id>". A lane is "<group>.high", "<group>.normal", or
// "@<worker>" for the jobs of a worker's sessions.
package keys

// The ledger as a whole.
var (
	// Format is the version of all that is stored.
	Format = fixed("Format", "sandq:format")
	// Sequence is the counter that orders jobs, batches, sessions and events, and numbers tickets.
	Sequence = fixed("Sequence", "sandq:sequence")
)

// Jobs.
var (
	// Job is a hash of a job's meta, head, spec and result, and of the blobs that it pins.
	Job = pattern("Job", "sandq:job:<ref>")
	// TenantJobs has the ids of a tenant's jobs, in order of acceptance.
	TenantJobs = pattern("TenantJobs", "sandq:jobs:<tenant>")
	// TenantResults has the ids of its final jobs outside batches, in the order of their end.
	TenantResults = pattern("TenantResults", "sandq:ended-jobs:<tenant>")
	// Delayed has jobs by the end of their back-off.
	Delayed = fixed("Delayed", "sandq:delayed")
	// Deadlines has queued jobs by the time at which they expire.
	Deadlines = fixed("Deadlines", "sandq:deadlines")
	// Outbox has final jobs by the time at which a dispatcher should publish their results.
	Outbox = fixed("Outbox", "sandq:outbox")
	// Finished has the final jobs outside batches, by their end.
	Finished = fixed("Finished", "sandq:finished")
	// OutputExpiries has the final jobs that have a retention of their own, by its end.
	OutputExpiries = fixed("OutputExpiries", "sandq:output-expiries")
)

// Counters. Each is a hash.
var (
	// QueuedByGroup counts the queued jobs of each group.
	QueuedByGroup = fixed("QueuedByGroup", "sandq:count:queued")
	// RunningByGroup counts the running jobs of each group.
	RunningByGroup = fixed("RunningByGroup", "sandq:count:running")
	// Results counts all results so far, by "<group>:<status>".
	Results = fixed("Results", "sandq:results")
	// QueuedByTenant counts the queued jobs of each tenant that has max_queued.
	QueuedByTenant = fixed("QueuedByTenant", "sandq:queued")
	// Active counts each tenant's jobs that have a ticket or are held.
	Active = fixed("Active", "sandq:active")
	// StoredBytes sums the sizes of each tenant's objects.
	StoredBytes = fixed("StoredBytes", "sandq:stored")
	// RecordBytes estimates what each tenant's records take of Redis.
	RecordBytes = fixed("RecordBytes", "sandq:record-bytes")
	// SessionsByTenant counts each tenant's sessions on the workers of a group.
	SessionsByTenant = pattern("SessionsByTenant", "sandq:session-counts:<group>")
	// Usage has the totals of one day, by "<tenant>:<what>". The day is a number of days since 1970.
	Usage = pattern("Usage", "sandq:usage:<day>")
	// SessionTimeCounted says up to when the time of each tenant's live sessions is in Usage.
	SessionTimeCounted = fixed("SessionTimeCounted", "sandq:session-time")
)

// Fair share.
var (
	// Shares has each tenant's weight, cap and quotas. The field "*" is for all others.
	Shares = fixed("Shares", "sandq:shares")
	// Lanes is the set of all lanes.
	Lanes = fixed("Lanes", "sandq:lanes")
	// Backlog has the ids of the jobs that wait for a ticket. A flow is one priority, or one batch.
	Backlog = pattern("Backlog", "sandq:backlog:<lane>:<tenant>:<flow>")
	// TimeAccounts has the slot time that each tenant has had of a group.
	TimeAccounts = pattern("TimeAccounts", "sandq:time:<group>")
	// TimedGroups is the set of groups that have such accounts.
	TimedGroups = fixed("TimedGroups", "sandq:timed-groups")
	// TenantTurns orders the tenants that wait in a lane by whose turn is next.
	TenantTurns = pattern("TenantTurns", "sandq:turns:<lane>")
	// FlowTurns does the same for the flows of one tenant.
	FlowTurns = pattern("FlowTurns", "sandq:turns:<lane>:<tenant>")
	// CappedLanes is the set of lanes in which a tenant has no turn because it is at its cap, or out of room.
	CappedLanes = pattern("CappedLanes", "sandq:capped:<tenant>")
	// TenantsOutOfRoom is the set of tenants whose backlogs wait for room in the object store.
	TenantsOutOfRoom = fixed("TenantsOutOfRoom", "sandq:out-of-room")
	// LaneContests counts how often a capped tenant's high and normal lanes wanted the same place.
	LaneContests = fixed("LaneContests", "sandq:contests")
	// Ticketed has the jobs that have tickets, by the time at which upkeep checks each.
	Ticketed = pattern("Ticketed", "sandq:ticketed:<lane>")
	// Doorbell is a list with one token for each ticket that no worker has dequeued.
	Doorbell = pattern("Doorbell", "sandq:bell:<lane>")
)

// Workers. An incarnation is one registration of a worker.
var (
	// Worker is a hash of a live incarnation's registration and last report.
	Worker = pattern("Worker", "sandq:worker:<incarnation>")
	// Incarnations maps the id of each live worker to its incarnation.
	Incarnations = fixed("Incarnations", "sandq:incarnations")
	// Heartbeats has the live incarnations, by their last heartbeat.
	Heartbeats = fixed("Heartbeats", "sandq:workers")
	// Held is the set of jobs that an incarnation holds. Between two incarnations, "@<worker>" holds its background jobs.
	Held = pattern("Held", "sandq:held:<incarnation>")
	// Cancels is the set of jobs that an incarnation should kill.
	Cancels = pattern("Cancels", "sandq:cancels:<incarnation>")
	// Drain exists while an operator wants a worker drained.
	Drain = pattern("Drain", "sandq:drain:<worker>")
	// DeadIncarnations is the set of those whose jobs are still to be ended or requeued.
	DeadIncarnations = fixed("DeadIncarnations", "sandq:dead")
	// AbsentWorkers has the dead workers that have sessions, by their death.
	AbsentWorkers = fixed("AbsentWorkers", "sandq:absent")
	// WorkerWatch says since when upkeep has looked for silent workers without a gap.
	WorkerWatch = fixed("WorkerWatch", "sandq:watch")
	// Slots sums the slots that the workers of each group offer.
	Slots = fixed("Slots", "sandq:slots")
	// LowDiskSlots sums those of them whose workers are short of disk.
	LowDiskSlots = fixed("LowDiskSlots", "sandq:slots:low-disk")
	// LastWorkerSlots has the slots of the worker that joined each group last.
	LastWorkerSlots = fixed("LastWorkerSlots", "sandq:sizes")
)

// Batches.
var (
	// Batch is a hash of a batch's state, counts and terms. A batch that has expired leaves a tombstone here.
	Batch = pattern("Batch", "sandq:batch:<ref>")
	// BatchLines has the name of each row's latest job, by line.
	BatchLines = pattern("BatchLines", "sandq:batch:<ref>:lines")
	// BatchResults lists the names of all final jobs, in the order of their end.
	BatchResults = pattern("BatchResults", "sandq:batch:<ref>:results")
	// BatchRetryable lists the latest jobs that ended lost, error or expired, or without their output.
	BatchRetryable = pattern("BatchRetryable", "sandq:batch:<ref>:retryable")
	// TenantBatches has the ids of a tenant's batches, in order of creation.
	TenantBatches = pattern("TenantBatches", "sandq:batches:<tenant>")
	// BatchStarts has the batches of format 1, by their creation. Their rows' output expires by its age.
	BatchStarts = fixed("BatchStarts", "sandq:batch-starts")
	// IdleBatches has the batches that have nothing to do, by the time since which that is so.
	IdleBatches = fixed("IdleBatches", "sandq:batch-rests")
	// BatchWork is the set of batches whose cancel, retry or deletion is under way.
	BatchWork = fixed("BatchWork", "sandq:batch-work")
)

// Sessions and snapshots.
var (
	// Session is a hash of a session's meta, head and spec, and of why its start, wake or save failed.
	Session = pattern("Session", "sandq:session:<ref>")
	// SessionJobs has the ids of a session's jobs, in order of acceptance.
	SessionJobs = pattern("SessionJobs", "sandq:session:<ref>:jobs")
	// SessionOpenJobs has those that are not final.
	SessionOpenJobs = pattern("SessionOpenJobs", "sandq:session:<ref>:open")
	// SessionLine has the open jobs that go one after another, but for those that run in the background. The first has the turn.
	SessionLine = pattern("SessionLine", "sandq:session:<ref>:line")
	// SessionParallel is like SessionLine, for the parallel jobs. Those that need a ticket have the score 0.
	SessionParallel = pattern("SessionParallel", "sandq:session:<ref>:parallel")
	// SessionResults has the ids of a session's final jobs, in the order of their end.
	SessionResults = pattern("SessionResults", "sandq:session:<ref>:results")
	// TenantSessions has the ids of a tenant's sessions, in order of creation.
	TenantSessions = pattern("TenantSessions", "sandq:sessions:<tenant>")
	// SessionsByKey maps each key that a tenant has used to the id of its latest session.
	SessionsByKey = pattern("SessionsByKey", "sandq:session-keys:<tenant>")
	// LiveSessions has a tenant's sessions that are on workers. The parked ones come first, from the oldest.
	LiveSessions = pattern("LiveSessions", "sandq:live-sessions:<tenant>")
	// HostedSessions is the set of a worker's live sessions.
	HostedSessions = pattern("HostedSessions", "sandq:hosted:<worker>")
	// ChangedSessions is the set of sessions that have changed since their worker last read them.
	ChangedSessions = pattern("ChangedSessions", "sandq:dirty:<worker>")
	// ParkedSessions has a group's parked sessions, by their release.
	ParkedSessions = pattern("ParkedSessions", "sandq:parked:<group>")
	// WakingSessions has the hibernated sessions whose jobs wait for a worker, by their next try.
	WakingSessions = fixed("WakingSessions", "sandq:waking")
	// SessionTimers has sessions by their next timer.
	SessionTimers = fixed("SessionTimers", "sandq:session-timers")
	// EndedSessions has sessions by the start of their retention.
	EndedSessions = fixed("EndedSessions", "sandq:sessions-ended")
	// SessionEvents has the changes of state that are still to be published, in order.
	SessionEvents = fixed("SessionEvents", "sandq:session-events")
	// SessionEventLease names the dispatcher that is publishing them.
	SessionEventLease = fixed("SessionEventLease", "sandq:session-herald")
	// SessionRefused exists for a minute after a session found no room in a group.
	SessionRefused = pattern("SessionRefused", "sandq:turned-away:<group>")
	// Snapshot is a hash of a snapshot.
	Snapshot = pattern("Snapshot", "sandq:snapshot:<ref>")
	// TenantSnapshots has the ids of a tenant's snapshots, by their creation.
	TenantSnapshots = pattern("TenantSnapshots", "sandq:snapshots:<tenant>")
	// SnapshotsByName maps the names of a tenant's snapshots to their ids.
	SnapshotsByName = pattern("SnapshotsByName", "sandq:snapshot-names:<tenant>")
	// SnapshotExpiries has the snapshots that have a lifetime of their own, by its end.
	SnapshotExpiries = fixed("SnapshotExpiries", "sandq:snapshot-expiries")
	// SnapshotUses has all other snapshots, by their last use.
	SnapshotUses = fixed("SnapshotUses", "sandq:snapshots")
)

// Blobs and objects. A blob's name is "<tenant>:<digest>". An object holds a blob's content, or a job's output.
var (
	// Blob is a hash of a blob's object, size, kind and pins, and of the blobs that are its parts.
	Blob = pattern("Blob", "sandq:blob:<name>")
	// BlobUses has the names of blobs, by their last use.
	BlobUses = fixed("BlobUses", "sandq:blobs")
	// TemporaryBlobs has the names of temporary blobs, by the time at which they go unless they are pinned.
	TemporaryBlobs = fixed("TemporaryBlobs", "sandq:temporary-blobs")
	// Store has the object store's limit and use, and counts the jobs that wait for room as "waiting:<tenant>".
	Store = fixed("Store", "sandq:store")
	// Buckets has the URL of each S3 bucket that has been the object store, by its id. The field "current"
	// has the id of the one that takes new objects, and "fleet" the name of this fleet's folder in them.
	Buckets = fixed("Buckets", "sandq:buckets")
	// ObjectCharges has "<tenant>:<bytes>" for each object.
	ObjectCharges = fixed("ObjectCharges", "sandq:object-charges")
	// Objects is the set of all objects, so that a sweep can delete any other from the store.
	Objects = fixed("Objects", "sandq:objects")
	// Trash has objects by the time at which they may be deleted.
	Trash = fixed("Trash", "sandq:trash")
)

// Templates and images. Each is a hash.
var (
	// Templates has the id of each template's current revision.
	Templates = fixed("Templates", "sandq:templates")
	// Revisions has every revision, by id.
	Revisions = fixed("Revisions", "sandq:revisions")
	// RevisionUsers counts the jobs, sessions and snapshots that may yet start from each revision.
	RevisionUsers = fixed("RevisionUsers", "sandq:revision-users")
	// Images has the digests of shared images and of the layers that setups made.
	Images = fixed("Images", "sandq:images")
	// Imports has the imported images, by name.
	Imports = fixed("Imports", "sandq:imports")
)

// API tokens.
var (
	// Tokens is a hash of each token's record, by id.
	Tokens = fixed("Tokens", "sandq:tokens")
	// TokenEdition is a word that changes whenever a token does.
	TokenEdition = fixed("TokenEdition", "sandq:token-edition")
)
