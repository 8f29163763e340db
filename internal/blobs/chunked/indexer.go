package chunked

import (
	"errors"
	"slices"

	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/queue"
)

// An index ends after a part whose digest ends in one of these four pairs, which 1 in 64 does. So
// a part that is added or removed changes only the index that it is in.
var lastPartSuffixes = []string{"00", "40", "80", "c0"}

// indexer builds the indexes over the chunks of one stream.
type indexer struct {
	// put stores a blob and returns its digest.
	put  func(data []byte) (string, error)
	link func(digest string, parts []string) error
	// open has, for each height, the parts that are in no index yet.
	open [][]Part
}

func (x *indexer) add(height int, part Part) error {
	if height == len(x.open) {
		x.open = append(x.open, nil)
	}
	x.open[height] = append(x.open[height], part)
	count := len(x.open[height])
	isLast := count > 1 && slices.Contains(lastPartSuffixes, part.Digest[len(part.Digest)-2:])
	if !isLast && count < queue.MaxParts {
		return nil
	}
	return x.close(height)
}

// close stores the open parts of a height as an index, which is a part of the next height.
func (x *indexer) close(height int) error {
	parts := x.open[height]
	x.open[height] = nil
	var whole Part
	digests := make([]string, len(parts))
	for i, part := range parts {
		digests[i] = part.Digest
		whole.Size += part.Size
	}
	var err error
	whole.Digest, err = x.put(append([]byte(indexMagic), codec.MustMarshal(index{V: indexVersion, Height: height, Parts: parts})...))
	if err == nil {
		err = x.link(whole.Digest, digests)
	}
	if err != nil {
		return err
	}
	return x.add(height+1, whole)
}

// finish returns the top of the tree. That is the chunk itself if there is only one.
func (x *indexer) finish() (Part, error) {
	for height := 0; height < len(x.open); height++ {
		switch parts := x.open[height]; {
		case len(parts) == 1 && height == len(x.open)-1:
			return parts[0], nil
		case len(parts) > 0:
			if err := x.close(height); err != nil {
				return Part{}, err
			}
		}
	}
	return Part{}, errors.New("the stream is empty")
}
