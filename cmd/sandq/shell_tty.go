package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/sandq/sandq/api"
)

const (
	ctrlD = 4
	// eofPause paces the Ctrl-Ds after the end of a piped stdin. One is not
	// enough: each program takes its own, and a line editor drops early ones.
	eofPause = 200 * time.Millisecond
)

var errDetached = errors.New("detached")

// tty is the command's stdin, which may or may not be a terminal.
type tty struct {
	in   io.Reader
	fd   int
	real bool
}

func newTTY(in io.Reader) *tty {
	t := &tty{in: in}
	if file, ok := in.(*os.File); ok {
		t.fd = int(file.Fd())
		t.real = term.IsTerminal(t.fd)
	}
	return t
}

func (t *tty) size() api.Terminal {
	if t.real {
		for _, fd := range []int{t.fd, int(os.Stdout.Fd())} { // Windows knows it only of the output
			if cols, rows, err := term.GetSize(fd); err == nil && (api.Terminal{Rows: rows, Cols: cols}).Valid() {
				return api.Terminal{Rows: rows, Cols: cols}
			}
		}
	}
	return api.Terminal{Rows: 24, Cols: 80}
}

// makeRaw lets every key through, Ctrl-C too. restore may be repeated.
func (t *tty) makeRaw(out *console) (restore func(), err error) {
	if !t.real {
		return func() {}, nil
	}
	before, err := term.MakeRaw(t.fd)
	if err != nil {
		return nil, fmt.Errorf("put the terminal in raw mode: %w", err)
	}
	stderr := out.stderr
	out.redirect(rawLines{stderr})
	return sync.OnceFunc(func() {
		_ = term.Restore(t.fd, before) // it fails only if the terminal is gone
		out.redirect(stderr)
	}), nil
}

// rawLines writes lines to a terminal in raw mode.
type rawLines struct{ w io.Writer }

func (r rawLines) Write(p []byte) (int, error) {
	_, err := r.w.Write(bytes.ReplaceAll(p, []byte("\n"), []byte("\r\n")))
	return len(p), err
}

// sizes carries the terminal's size, now and after each change.
func (t *tty) sizes(ctx context.Context) <-chan api.Terminal {
	if !t.real {
		return nil
	}
	sizes, changed := make(chan api.Terminal), make(chan os.Signal, 1)
	notifyResize(changed)
	go func() {
		defer signal.Stop(changed)
		for offer := sizes; ; {
			select {
			case offer <- t.size():
				offer = nil
			case <-changed:
				offer = sizes
			case <-ctx.Done():
				return
			}
		}
	}()
	return sizes
}

// keys carries what is typed. A read of stdin cannot be ended, so its goroutine
// may last until the process exits.
func (t *tty) keys(ctx context.Context, detach context.CancelCauseFunc) <-chan []byte {
	keys := make(chan []byte, 256) // lets the escape through while the connection is down
	send := func(typed []byte) {
		select {
		case keys <- typed:
		case <-ctx.Done():
		}
	}
	go func() {
		var e escape
		buffer := make([]byte, 4<<10)
		for err := error(nil); err == nil && ctx.Err() == nil; {
			var n int
			n, err = t.in.Read(buffer)
			typed, leave := bytes.Clone(buffer[:n]), false
			if t.real {
				typed, leave = e.filter(typed)
			}
			if leave {
				detach(errDetached)
			} else if len(typed) > 0 {
				send(typed)
			}
		}
		for ctx.Err() == nil {
			send([]byte{ctrlD})
			time.Sleep(eofPause)
		}
	}()
	return keys
}

// escape finds ~ and . at the start of a line, as ssh does. There, ~~ types one ~.
type escape struct{ midLine, held bool }

func (e *escape) filter(typed []byte) (passed []byte, leave bool) {
	for _, key := range typed {
		switch {
		case e.held && key == '.':
			return passed, true
		case e.held && key != '~':
			passed = append(passed, '~')
		case !e.held && !e.midLine && key == '~':
			e.held = true
			continue
		}
		passed, e.held, e.midLine = append(passed, key), false, key != '\r' && key != '\n'
	}
	return passed, false
}
