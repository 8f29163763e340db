package main

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client/batchrun"
)

const (
	// plainEvery is the time between lines where there is no bar.
	plainEvery = 10 * time.Second
	// rateWindow is the least time over which the rate is taken, once that has passed.
	rateWindow = 30 * time.Second
)

// progress shows how far a batch has come: as a bar on a terminal, and else in lines.
type progress struct {
	bar  *mpb.Bar
	stop func()

	mu           sync.Mutex
	name, detail string
	done, total  int64
	// The rate is taken from older, which newer replaces after each window.
	older, newer sample
}

type sample struct {
	at   time.Time
	done int64
}

func startProgress(out *console, mayDraw bool) *progress {
	p := &progress{name: "starting"}
	terminal := out.stderr
	if mayDraw && isTerminal(terminal) && os.Getenv("TERM") != "dumb" {
		bars := mpb.New(mpb.WithOutput(terminal))
		p.bar = bars.AddBar(0, mpb.PrependDecorators(decor.Any(func(decor.Statistics) string { return p.text() })))
		out.redirect(bars)
		p.stop = func() {
			p.bar.Abort(true)
			bars.Wait()
			out.redirect(terminal)
		}
		return p
	}
	var printer sync.WaitGroup
	stopped := make(chan struct{})
	printer.Go(func() {
		for {
			select {
			case <-time.After(plainEvery):
				out.note("%s", p.text())
			case <-stopped:
				return
			}
		}
	})
	p.stop = func() {
		close(stopped)
		printer.Wait()
	}
	return p
}

// isTerminal is false for a terminal of no size, on which nothing can be drawn.
func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	if !ok {
		return false
	}
	width, height, err := term.GetSize(int(file.Fd()))
	return err == nil && width > 0 && height > 0
}

func (p *progress) update(e batchrun.Progress) {
	switch {
	case e.Batch != nil:
		p.showBatch(e.Batch, e.Done)
	case e.Done == 0:
		p.startPhase(string(e.Phase), e.Total)
	default:
		p.set(e.Done, e.Total, "")
	}
}

// startPhase starts the count and the rate again from nothing.
func (p *progress) startPhase(name string, total int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.name, p.detail = name, ""
	p.done, p.total = 0, total
	p.older = sample{}
}

// showBatch follows the batch, and after its end the results that are still to fetch.
func (p *progress) showBatch(batch *api.Batch, fetched int64) {
	if batch.State == api.BatchFinished {
		if p.name != "fetching" { // only this goroutine writes it
			p.startPhase("fetching", batch.Rows)
		}
		p.set(fetched, batch.Rows, "")
		return
	}
	detail := fmt.Sprintf(", %d succeeded", batch.Counts[api.StatusSucceeded])
	if n := batch.Retryable(); n > 0 {
		detail += fmt.Sprintf(", %d without a verdict", n)
	}
	p.set(endedRows(batch), batch.Rows, detail)
}

func (p *progress) set(done, total int64, detail string) {
	p.mu.Lock()
	p.done, p.total, p.detail = done, total, detail
	// Rows that had ended before this run looked do not count toward the rate.
	now := sample{time.Now(), done}
	if p.older.at.IsZero() {
		p.older, p.newer = now, now
	} else if now.at.Sub(p.newer.at) > rateWindow {
		p.older, p.newer = p.newer, now
	}
	p.mu.Unlock()
	if p.bar != nil {
		p.bar.SetTotal(total, false)
		p.bar.SetCurrent(done)
	}
}

func (p *progress) text() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	text := fmt.Sprintf("%s %d/%d", p.name, p.done, p.total)
	if gained := p.done - p.older.done; !p.older.at.IsZero() && gained > 0 {
		rate := float64(gained) / max(time.Since(p.older.at).Seconds(), 0.001)
		text += fmt.Sprintf(", %.1f/s, %s left", rate, api.Seconds(float64(p.total-p.done)/rate).Round(time.Second))
	}
	return text + p.detail
}
