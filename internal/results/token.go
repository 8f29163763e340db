package results

import (
	"hash/crc32"
	"strconv"
	"strings"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/bus"
)

// A subject for each attempt would cost the server memory without a bound, and
// past a million it would stop saving its index. So attempts share a fixed set
// of subjects, each chunk names its attempt's token in a header, and the token
// says from when to look.
const (
	outputSubjects = 1 << 16
	tokenHeader    = "Sandq-Token"
	// clockSlack is how far a worker's clock may be ahead of the server's before
	// a replay has to search a whole subject.
	clockSlack = 2 * time.Second
)

// NewToken returns a token for a claim. Any unique word would do, but one from
// here lets a replay skip all output that is older than the attempt.
func NewToken() string { return tokenAt(time.Now()) }

func tokenAt(t time.Time) string { return strconv.FormatInt(t.Unix(), 36) + "-" + api.NewID()[:20] }

// earliestOutput returns the zero time for a token that does not say.
func earliestOutput(token string) time.Time {
	stamp, _, found := strings.Cut(token, "-")
	seconds, err := strconv.ParseUint(stamp, 36, 32)
	if !found || err != nil {
		return time.Time{}
	}
	return time.Unix(int64(seconds), 0).Add(-clockSlack)
}

func storedOutputSubject(token string) string {
	return bus.OutputPrefix + strconv.FormatUint(uint64(crc32.ChecksumIEEE([]byte(token))%outputSubjects), 16)
}
