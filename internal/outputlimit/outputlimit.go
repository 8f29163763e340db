// Package outputlimit decides which bytes of a stream are kept under its limit: the
// first ones, or those of both ends.
package outputlimit

import "github.com/sandq/sandq/api"

// Filter applies the limit to one stream. What is kept is all that Head has returned,
// followed by Tail.
type Filter struct {
	// headRoom is how much more is kept from the start, and tailLimit how much from the end.
	headRoom, tailLimit int64
	tail                []byte
	truncated           bool
}

// New returns a filter that keeps up to limit bytes.
func New(limit int64, keep api.Keep) Filter {
	if keep == api.KeepEnds {
		return Filter{headRoom: limit - limit/2, tailLimit: limit / 2}
	}
	return Filter{headRoom: limit}
}

// Head takes the next bytes of the stream, and returns those of them that belong to its kept start.
func (f *Filter) Head(p []byte) []byte {
	n := min(int64(len(p)), f.headRoom)
	f.headRoom -= n
	head, rest := p[:n], p[n:]
	if int64(len(f.tail)+len(rest)) > f.tailLimit {
		f.truncated = true
	}
	if f.tailLimit == 0 || len(rest) == 0 {
		return head
	}
	f.tail = append(f.tail, rest...)
	// Trimming only at twice the size keeps the cost per byte constant.
	if int64(len(f.tail)) >= 2*f.tailLimit {
		f.tail = append(f.tail[:0], f.Tail()...)
	}
	return head
}

// Tail returns the kept end of the stream so far. It is valid until the next call of Head.
func (f *Filter) Tail() []byte { return f.tail[max(int64(len(f.tail))-f.tailLimit, 0):] }

// Truncated reports whether any byte has been dropped.
func (f *Filter) Truncated() bool { return f.truncated }

// Progress is how far a filter has got, in a form that can be stored.
type Progress struct {
	HeadRoom  int64  `json:"head_room"`
	Tail      []byte `json:"tail"`
	Truncated bool   `json:"truncated"`
}

// Progress returns how far the filter has got.
func (f *Filter) Progress() Progress {
	return Progress{HeadRoom: f.headRoom, Tail: f.Tail(), Truncated: f.truncated}
}

// Resume makes a new filter go on from where one with the same limit had got.
func (f *Filter) Resume(p Progress) {
	f.headRoom, f.tail, f.truncated = p.HeadRoom, p.Tail, p.Truncated
}
