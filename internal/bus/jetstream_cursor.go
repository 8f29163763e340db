package bus

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// directTimeout is short because a cluster goes on giving direct gets to a server
// that has died in silence, for up to 90 s, long after it has chosen a new leader.
const directTimeout = time.Second

// Cursor reads the messages of one subject in order, by direct get. It makes no
// consumer, and so holds nothing on the server.
type Cursor struct {
	fetches         *fetches
	stream, subject string
	since           time.Time
	// sequence is that of the last message read.
	sequence uint64
	// leaderOnly is set once a direct get has had no answer.
	leaderOnly bool
}

// Cursor starts at the first message that was stored at or after since, which may be the zero time.
func (j *JetStream) Cursor(stream, subject string, since time.Time) *Cursor {
	return &Cursor{fetches: j.fetches, stream: stream, subject: subject, since: since}
}

// IncludeOlder starts again from the subject's very first message. It does nothing, and
// returns false, if the cursor has started there already.
func (c *Cursor) IncludeOlder() bool {
	if c.since.IsZero() {
		return false
	}
	c.since = time.Time{}
	c.sequence = 0
	return true
}

// Next returns nil if there is no further message now. expectedBytes is the most that the
// message should hold. Any replica may answer, and one may be behind. So if the caller
// knows that a message is due, only the leader can say that it is gone.
func (c *Cursor) Next(ctx context.Context, expectedBytes int64, due bool) (*Message, error) {
	if c.leaderOnly {
		return c.nextFromLeader(ctx, expectedBytes)
	}
	msg, err := c.ask(ctx, "DIRECT.GET.", expectedBytes, directTimeout)
	if err != nil {
		c.leaderOnly = true
		return c.nextFromLeader(ctx, expectedBytes)
	}
	if msg.Header.Get("Status") == "404" {
		if due {
			return c.nextFromLeader(ctx, expectedBytes)
		}
		return nil, nil
	}
	sequence, err := strconv.ParseUint(msg.Header.Get(jetstream.SequenceHeader), 10, 64)
	if err != nil {
		return nil, classify(fmt.Errorf("it answers %s %s", msg.Header.Get("Status"), msg.Header.Get("Description")))
	}
	c.sequence = sequence
	return msg, nil
}

func (c *Cursor) nextFromLeader(ctx context.Context, expectedBytes int64) (*Message, error) {
	msg, err := c.ask(ctx, "STREAM.MSG.GET.", expectedBytes, callTimeout)
	if err != nil {
		return nil, err
	}
	var reply struct {
		Error   *jetstream.APIError
		Message struct {
			Seq        uint64
			Hdrs, Data []byte
		}
	}
	err = json.Unmarshal(msg.Data, &reply)
	switch {
	case err != nil:
		return nil, classify(err)
	case reply.Error != nil && reply.Error.ErrorCode == jetstream.JSErrCodeMessageNotFound:
		return nil, nil
	case reply.Error != nil:
		return nil, classify(reply.Error)
	}
	header, _ := nats.DecodeHeadersMsg(reply.Message.Hdrs) // a message without one is nobody's
	c.sequence = reply.Message.Seq
	return &Message{Header: header, Data: reply.Message.Data}, nil
}

func (c *Cursor) ask(ctx context.Context, call string, expectedBytes int64, timeout time.Duration) (*Message, error) {
	query := map[string]any{"next_by_subj": c.subject}
	if c.sequence == 0 && !c.since.IsZero() {
		query["start_time"] = c.since.UTC() // nats.go has no option for it
	} else {
		query["seq"] = c.sequence + 1
	}
	request, err := json.Marshal(query)
	if err != nil {
		return nil, err
	}
	return c.fetches.request(ctx, jetstream.DefaultAPIPrefix+call+c.stream, request, expectedBytes, timeout)
}
