package results

import (
	"hash/crc32"
	"strconv"
	"strings"
	"time"

	"github.com/sandq/sandq/internal/bus"
)

// The output of a running attempt has a subject of its own. Format 1 kept the output of final jobs in the
// same stream, on a fixed set of subjects. There each chunk names its attempt's token in a header, and
// the token says from when to look.
const (
	outputSubjects = 1 << 16
	tokenHeader    = "Sandq-Token"
	// clockSlack is how far a worker's clock may be ahead of the server's before
	// a replay has to search a whole subject.
	clockSlack = 2 * time.Second
)

func liveSubject(token string) string { return bus.OutputPrefix + "live-" + token }

// earliestOutput returns the zero time for a token that does not say.
func earliestOutput(token string) time.Time {
	stamp, _, found := strings.Cut(token, "-")
	seconds, err := strconv.ParseUint(stamp, 36, 32)
	if !found || err != nil {
		return time.Time{}
	}
	return time.Unix(int64(seconds), 0).Add(-clockSlack)
}

func format1Subject(token string) string {
	return bus.OutputPrefix + strconv.FormatUint(uint64(crc32.ChecksumIEEE([]byte(token))%outputSubjects), 16)
}
