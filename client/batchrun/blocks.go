package batchrun

import (
	"context"
	"iter"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/sandq/sandq/api"
)

const (
	// A block is about one request's worth of rows.
	blockBytes = 1 << 20
	// blocksAtOnce keeps this program, the dispatcher and Redis each busy with one.
	blocksAtOnce = 3
)

type rowSeq = iter.Seq2[api.BatchRow, error]

// block is some neighbouring rows, and their place in the spool.
type block struct {
	rows   []inputRow
	offset int64
	size   int
}

func (in *input) blocks() []block {
	var blocks []block
	var offset int64
	for rest := in.rows; len(rest) > 0; {
		// The first row is taken however large it is.
		count, size := 1, rest[0].size
		for count < min(len(rest), api.MaxBatchRows) && size+rest[count].size <= blockBytes {
			size += rest[count].size
			count++
		}
		blocks = append(blocks, block{rows: rest[:count], offset: offset, size: size})
		rest = rest[count:]
		offset += int64(size)
	}
	return blocks
}

// jobs yields a block's rows that are not invalid.
func (in *input) jobs(b block) rowSeq {
	return func(yield func(api.BatchRow, error) bool) {
		data := make([]byte, b.size)
		if _, err := in.spool.ReadAt(data, b.offset); err != nil {
			yield(api.BatchRow{}, err)
			return
		}
		for _, row := range b.rows {
			text := data[:row.size]
			data = data[row.size:]
			if row.invalid {
				continue
			}
			next := api.BatchRow{Line: row.Line}
			err := json.Unmarshal(text, &next.Job)
			if !yield(next, err) || err != nil {
				return
			}
		}
	}
}

// sendBlocks calls send for several blocks at once, but for a large row alone. It gives
// each reply to done in the file's order, with the number of rows so far. The first
// error cancels the other calls, and is returned once they have ended.
func sendBlocks[T any](ctx context.Context, in *input, send func(context.Context, rowSeq) (T, error), done func(reply T, rowsDone int64)) error {
	type call struct {
		block block
		reply T
		ended chan error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var (
		calls    []*call
		rowsDone int64
		firstErr error
	)
	awaitOldest := func() {
		oldest := calls[0]
		calls = slices.Delete(calls, 0, 1)
		err := <-oldest.ended
		if firstErr != nil {
			return
		}
		firstErr = err
		rowsDone += int64(len(oldest.block.rows))
		done(oldest.reply, rowsDone)
		if err != nil {
			cancel()
		}
	}
	hasRoomFor := func(next block) bool {
		if len(calls) == 0 {
			return true
		}
		return len(calls) < blocksAtOnce && max(next.size, calls[0].block.size) <= blockBytes
	}
	for _, next := range in.blocks() {
		for !hasRoomFor(next) {
			awaitOldest()
		}
		if firstErr != nil {
			break
		}
		c := &call{block: next, ended: make(chan error, 1)}
		calls = append(calls, c)
		go func() {
			var err error
			c.reply, err = send(ctx, in.jobs(next))
			c.ended <- err
		}()
	}
	for len(calls) > 0 {
		awaitOldest()
	}
	return firstErr
}
