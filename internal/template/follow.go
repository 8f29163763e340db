package template

import (
	"bytes"
	"fmt"
	"os"
)

// Follower watches the content of a file. Its name and times say nothing, since
// a Kubernetes ConfigMap changes by swapping a link.
type Follower struct {
	path string
	last look
	// reported says that last has been loaded or refused.
	reported bool
}

// look is what one read of the file found.
type look struct {
	content []byte
	err     error
}

func (l look) equal(other look) bool {
	return bytes.Equal(l.content, other.content) && fmt.Sprint(l.err) == fmt.Sprint(other.err)
}

// Follow starts from a file that is in force.
func Follow(f *File) *Follower {
	return &Follower{path: f.Path, last: look{content: f.Content}, reported: true}
}

// Look returns the file if it has a new content that has stayed since the last
// look, or why that is refused. It says either only once. With now, it loads the
// file as it is, even if it has not changed.
//
// It accepts exactly what LoadFile accepts, whatever the file said before. So a
// dispatcher that reloads a file and one that starts with it always agree.
func (f *Follower) Look(now bool) (*File, error) {
	if info, err := os.Stat(f.path); f.path == "" || err == nil && !info.Mode().IsRegular() {
		return nil, nil // a pipe can be read only once
	}
	content, err := ReadFile(f.path)
	current := look{content, err}
	changed := !current.equal(f.last)
	f.last = current
	if changed && !now {
		f.reported = false // its writer may not be done
		return nil, nil
	}
	if f.reported && !now {
		return nil, nil
	}
	f.reported = true
	if err != nil {
		return nil, fmt.Errorf("read the templates: %w", err)
	}
	return parseFile(f.path, content)
}
