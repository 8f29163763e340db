package results

import (
	"unicode/utf8"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/outputlimit"
)

// capture applies the output limit to one stream, and holds what is not yet sent.
type capture struct {
	stream api.Stream
	filter outputlimit.Filter

	// start is a copy of the first bytes kept, for the result message.
	start   []byte
	pending []byte
	// taken is the offset of pending.
	taken int64
}

func newCapture(stream api.Stream, limit int64, keep api.Keep) capture {
	return capture{stream: stream, filter: outputlimit.New(limit, keep)}
}

func (c *capture) write(p []byte) { c.keep(c.filter.Head(p)) }

func (c *capture) keep(p []byte) {
	c.start = append(c.start, p[:min(len(p), MaxMessageOutput-len(c.start))]...)
	c.pending = append(c.pending, p...)
}

// end adds the tail, which is known only now.
func (c *capture) end() { c.keep(c.filter.Tail()) }

func (c *capture) kept() int64 { return c.taken + int64(len(c.pending)) }

// take returns the next chunk and its offset. Until the stream has ended it
// holds back half a character, so that each chunk of a text is text.
func (c *capture) take(ended bool) ([]byte, int64) {
	n := min(len(c.pending), MaxChunkBytes)
	if n < len(c.pending) || !ended {
		for cut := n - 1; cut >= max(n-utf8.UTFMax+1, 0); cut-- {
			if utf8.RuneStart(c.pending[cut]) {
				if !utf8.FullRune(c.pending[cut:n]) {
					n = cut
				}
				break
			}
		}
	}
	chunk, offset := c.pending[:n:n], c.taken
	c.pending = c.pending[n:]
	c.taken += int64(n)
	if len(c.pending) == 0 {
		c.pending = nil
	}
	return chunk, offset
}
