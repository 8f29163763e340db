package results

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

// cursor reads the messages of one subject in order, by direct get. It makes no
// consumer, and so holds nothing on the server.
type cursor struct {
	store           *Store
	stream, subject string
	// chunkBytes is the most that a message is expected to hold.
	chunkBytes int64
	// since, if set, is when the first message of interest was stored at the earliest.
	since time.Time
	// sequence is that of the last message read.
	sequence uint64
	// leaderOnly is set once a direct get has had no answer.
	leaderOnly bool
}

// next returns nil if there is no further message now. Any replica may answer, and
// one may be behind. So if a message is due, only the leader can say that it is gone.
func (c *cursor) next(ctx context.Context, due bool) (*nats.Msg, error) {
	if c.leaderOnly {
		return c.nextFromLeader(ctx)
	}
	msg, err := c.ask(ctx, "DIRECT.GET.", directTimeout)
	if c.leaderOnly = err != nil; c.leaderOnly {
		return c.nextFromLeader(ctx)
	}
	if msg.Header.Get("Status") == "404" {
		if due {
			return c.nextFromLeader(ctx)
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

func (c *cursor) nextFromLeader(ctx context.Context) (*nats.Msg, error) {
	msg, err := c.ask(ctx, "STREAM.MSG.GET.", callTimeout)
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
	switch err := json.Unmarshal(msg.Data, &reply); {
	case err != nil:
		return nil, classify(err)
	case reply.Error != nil && reply.Error.ErrorCode == jetstream.JSErrCodeMessageNotFound:
		return nil, nil
	case reply.Error != nil:
		return nil, classify(reply.Error)
	}
	header, _ := nats.DecodeHeadersMsg(reply.Message.Hdrs) // a message without one is nobody's
	c.sequence = reply.Message.Seq
	return &nats.Msg{Header: header, Data: reply.Message.Data}, nil
}

func (c *cursor) ask(ctx context.Context, call string, timeout time.Duration) (*nats.Msg, error) {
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
	return c.store.fetches.request(ctx, jetstream.DefaultAPIPrefix+call+c.stream, request, c.chunkBytes, timeout)
}
