package api

import "time"

// SnapshotRequest names a snapshot and sets its lifetime. In a PATCH, an absent field stays as it is.
type SnapshotRequest struct {
	Name string   `json:"name,omitempty" doc:"A name that works wherever its id does: 1 to 64 of A-Z a-z 0-9 _ -. An earlier snapshot with this name loses the name, and stays."`
	TTLS *float64 `json:"ttl_s,omitzero" doc:"Seconds from now until it is deleted. 0 is never. Default: the fleet's retention after its last use."`
}

// Validate returns the first fault.
func (r *SnapshotRequest) Validate() *Error {
	if r.Name != "" && !ValidID(r.Name) {
		return Invalid("name", "is %s, but must be %s", Quote(r.Name), IDRule).Suggest("Give a name such as before-upgrade.")
	}
	return validateClock("ttl_s", r.TTLS)
}

// Snapshot is a copy of a session's files.
type Snapshot struct {
	ID        string    `json:"id"`
	Name      string    `json:"name"`
	Session   string    `json:"session"`
	Template  string    `json:"template"`
	Size      int64     `json:"size" doc:"The bytes of its compressed files. What it has in common with the tenant's other snapshots and sessions is stored once."`
	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at,omitzero" doc:"When it is deleted. Absent for never. Without a ttl_s, each job or session that starts from it moves this on."`
}

// SnapshotList is one page of a tenant's snapshots, newest first.
type SnapshotList struct {
	Snapshots []Snapshot `json:"snapshots"`
	Next      string     `json:"next,omitempty" doc:"The cursor of the next page. Absent on the last."`
}
